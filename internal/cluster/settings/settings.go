// Package settings holds the settings that an operator can change for a whole cluster while it runs. Each is
// stored as text in its own node of the metadata store. The admin service calls Set and Get, and each server
// follows the changes with a Live.
package settings

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// ErrInvalid means that a setting's name is unknown, or that its value cannot be parsed.
var ErrInvalid = errors.New("invalid setting")

// Values has a field for each setting.
type Values struct {
	Repair, RepairPlacement    cli.Switch
	RepairDelay, ScrubInterval cli.Duration
	RepairRate, ScrubRate      cli.Size
}

// Defaults are the values that apply unless a server's flag or a stored setting overrides them.
var Defaults = Values{
	Repair: true, RepairDelay: cli.Duration(time.Minute), RepairRate: 64 << 20,
	ScrubInterval: cli.Duration(7 * 24 * time.Hour), ScrubRate: 16 << 20,
}

// flags binds each field of v to its name and description. The FlagSet serves only as a table of parsers, and
// never sees a command line.
func (v *Values) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Var(&v.Repair, "repair", "whether lost copies are rebuilt")
	flags.Var(&v.RepairDelay, "repair-delay", "how long a bookie or a writer may be away before it counts as lost")
	flags.Var(&v.RepairRate, "repair-rate", "bytes a second that each server repairs, or 0 for no limit")
	flags.Var(&v.RepairPlacement, "repair-placement", "whether repair also moves badly placed ledgers")
	flags.Var(&v.ScrubInterval, "scrub-interval", "pause between checks of all checksums, or 0 for none")
	flags.Var(&v.ScrubRate, "scrub-rate", "bytes a second that a scrub reads from each bookie, or 0 for no limit")
	return flags
}

func storedSetting(store metadata.Store, name string) coord.Setting {
	return coord.Setting{Store: store, Path: cluster.SettingsPath + "/" + name}
}

// Set validates a value, and stores it as the operator typed it. An empty value restores the default.
func Set(ctx context.Context, store metadata.Store, name, value string) error {
	const longest = 64
	flags := new(Values).flags()
	setting := flags.Lookup(name)
	if setting == nil {
		var names []string
		flags.VisitAll(func(known *pflag.Flag) { names = append(names, known.Name) })
		return fmt.Errorf("%w %.80q; there are %s", ErrInvalid, name, strings.Join(names, ", "))
	}
	if len(value) > longest {
		return fmt.Errorf("%w %s: a value has up to %d bytes", ErrInvalid, name, longest)
	} else if value != "" {
		if err := setting.Value.Set(value); err != nil {
			return fmt.Errorf("%w %s: %w", ErrInvalid, name, err)
		}
	}
	return storedSetting(store, name).Set(ctx, []byte(value))
}

// Entry describes one setting for display. IsDefault is set if the cluster stores no value for it.
type Entry struct {
	Name, Value, Meaning string
	IsDefault            bool
}

// Get reads the latest stored settings and applies them on top of the given values, which serve as defaults. It
// returns the result, and also an Entry for each setting, sorted by name.
func Get(ctx context.Context, store metadata.Store, values Values) (Values, []Entry, error) {
	var entries []Entry
	var err error
	values.flags().VisitAll(func(setting *pflag.Flag) {
		if err != nil {
			return
		}
		var text []byte
		text, err = storedSetting(store, setting.Name).Get(ctx)
		if len(text) > 0 {
			err = setting.Value.Set(string(text))
		}
		entries = append(entries, Entry{setting.Name, setting.Value.String(), setting.Usage, len(text) == 0})
	})
	return values, entries, err
}

// Live is a copy of the settings that Run keeps up to date. It is safe for concurrent use.
type Live struct {
	defaults Values
	// loaded is closed once every setting has been read.
	loaded chan struct{}

	mu sync.Mutex
	// texts has the stored text of each setting that has been read, by name. It is "" for the default.
	texts   map[string]string
	current Values
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// NewLive returns a Live that has no values until Run has read them.
func NewLive(defaults Values) *Live {
	return &Live{defaults: defaults, loaded: make(chan struct{}), texts: map[string]string{}, changed: make(chan struct{})}
}

// Run watches the store until ctx ends.
func (l *Live) Run(ctx context.Context, store metadata.Store, log *slog.Logger) {
	var watching sync.WaitGroup
	new(Values).flags().VisitAll(func(setting *pflag.Flag) {
		watching.Go(func() {
			for text, err := range storedSetting(store, setting.Name).Watch(ctx) {
				if err == nil {
					err = l.apply(setting.Name, string(text))
				}
				if err != nil && ctx.Err() == nil {
					log.Error("cannot follow a setting", "setting", setting.Name, "error", err)
				}
			}
		})
	})
	watching.Wait()
}

// apply records the stored text of one setting, and recomputes l.current from the defaults and all texts.
func (l *Live) apply(name, text string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, readBefore := l.texts[name]
	l.texts[name] = text

	l.current = l.defaults
	allRead := true
	var err error
	l.current.flags().VisitAll(func(setting *pflag.Flag) {
		text, read := l.texts[setting.Name]
		allRead = allRead && read
		if text != "" {
			err = errors.Join(err, setting.Value.Set(text))
		}
	})

	if allRead && !readBefore {
		close(l.loaded)
	}
	close(l.changed)
	l.changed = make(chan struct{})
	return err
}

// Changed returns a channel that is closed at the next change. Call it before Current, so that a change
// between the two calls is not missed.
func (l *Live) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// Current returns the settings. It blocks until Run has read every setting once, so that a server that has
// just started never acts on a default which the operator has overridden.
func (l *Live) Current(ctx context.Context) (Values, error) {
	select {
	case <-l.loaded:
	case <-ctx.Done():
		return Values{}, ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current, ctx.Err()
}
