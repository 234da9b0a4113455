// Package settings is what an operator can change for a whole cluster while it runs.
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

// ErrInvalid refuses a name or a value.
var ErrInvalid = errors.New("invalid setting")

// Values has a field for each setting.
type Values struct {
	Repair, RebalanceRacks     cli.Switch
	RepairDelay, ScrubInterval cli.Duration
	RepairRate, ScrubRate      cli.Size
}

// Defaults hold where neither a flag nor the cluster says otherwise.
var Defaults = Values{
	Repair: true, RepairDelay: cli.Duration(time.Minute), RepairRate: 64 << 20,
	ScrubInterval: cli.Duration(7 * 24 * time.Hour), ScrubRate: 16 << 20,
}

// table gives each field its name, parser and meaning.
func (v *Values) table() *pflag.FlagSet {
	table := pflag.NewFlagSet("", pflag.ContinueOnError)
	table.Var(&v.Repair, "repair", "whether lost copies are rebuilt")
	table.Var(&v.RepairDelay, "repair-delay", "how long a bookie or a writer may be away before it counts as lost")
	table.Var(&v.RepairRate, "repair-rate", "bytes a second that each server repairs, or 0 for no limit")
	table.Var(&v.RebalanceRacks, "repair-placement", "whether repair also moves badly placed ledgers")
	table.Var(&v.ScrubInterval, "scrub-interval", "pause between checks of all checksums, or 0 for none")
	table.Var(&v.ScrubRate, "scrub-rate", "bytes a second that a scrub reads from each bookie, or 0 for no limit")
	return table
}

func stored(store metadata.Store, name string) coord.Setting {
	return coord.Setting{Store: store, Path: cluster.SettingsPath + "/" + name}
}

// Set stores a value as it was typed. An empty one restores the default.
func Set(ctx context.Context, store metadata.Store, name, value string) error {
	const longest = 64
	table := new(Values).table()
	setting := table.Lookup(name)
	if setting == nil {
		var names []string
		table.VisitAll(func(known *pflag.Flag) { names = append(names, known.Name) })
		return fmt.Errorf("%w %.80q; there are %s", ErrInvalid, name, strings.Join(names, ", "))
	}
	if len(value) > longest {
		return fmt.Errorf("%w %s: a value has up to %d bytes", ErrInvalid, name, longest)
	} else if value != "" {
		if err := setting.Value.Set(value); err != nil {
			return fmt.Errorf("%w %s: %w", ErrInvalid, name, err)
		}
	}
	return stored(store, name).Set(ctx, []byte(value))
}

// Entry describes one setting.
type Entry struct {
	Name, Value, Meaning string
	IsDefault            bool
}

// Get reads the latest settings, and lists them by name.
func Get(ctx context.Context, store metadata.Store, values Values) (_ Values, entries []Entry, err error) {
	values.table().VisitAll(func(setting *pflag.Flag) {
		if err != nil {
			return
		}
		var text []byte
		if text, err = stored(store, setting.Name).Get(ctx); len(text) > 0 {
			err = setting.Value.Set(string(text))
		}
		entries = append(entries, Entry{setting.Name, setting.Value.String(), setting.Usage, len(text) == 0})
	})
	return values, entries, err
}

// Live follows the settings.
type Live struct {
	defaults Values
	// loaded is closed once every setting has been read.
	loaded  chan struct{}
	mu      sync.Mutex
	texts   map[string]string
	current Values
	changed chan struct{}
}

// NewLive returns a Live for Run to fill.
func NewLive(defaults Values) *Live {
	return &Live{defaults: defaults, loaded: make(chan struct{}), texts: map[string]string{}, changed: make(chan struct{})}
}

// Run watches the store until ctx ends.
func (l *Live) Run(ctx context.Context, store metadata.Store, log *slog.Logger) {
	var watching sync.WaitGroup
	new(Values).table().VisitAll(func(setting *pflag.Flag) {
		watching.Go(func() {
			for text, err := range stored(store, setting.Name).Watch(ctx) {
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

func (l *Live) apply(name, text string) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, known := l.texts[name]
	l.texts[name], l.current = text, l.defaults
	complete := true
	l.current.table().VisitAll(func(setting *pflag.Flag) {
		text, read := l.texts[setting.Name]
		if complete = complete && read; text != "" {
			err = errors.Join(err, setting.Value.Set(text))
		}
	})
	if complete && !known {
		close(l.loaded)
	}
	close(l.changed)
	l.changed = make(chan struct{})
	return err
}

// Changed is closed at the next change. Take it before Current, so as to miss none.
func (l *Live) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// Current waits for the first reading, so that no default overrides an operator.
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
