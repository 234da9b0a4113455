// Package cli holds what the commands bookie and ledgerctl share: running a cobra command and the flag types
// for sizes, durations and switches (cli.go), stricter parsing of flags (flags.go), flags from the environment
// and a config file (config.go), and a limit on repeated log messages (logging.go). The cluster-wide settings
// are parsed with the same flag types.
package cli

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/xhit/go-str2duration/v2"
)

// Main runs root with a context that ends on SIGINT or SIGTERM. If the command fails, Main prints the error
// and exits with status 1.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // restores the default handling, so that a second signal kills the process
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	makeFlagsStrict(root)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())
	})
	if err := root.ExecuteContext(ctx); err != nil {
		for line := range strings.SplitSeq(root.Name()+": "+strings.TrimSpace(err.Error()), "\n") {
			fmt.Fprintln(os.Stderr, Printable(strings.ReplaceAll(line, "\t", "  ")))
		}
		os.Exit(1)
	}
}

// Printable returns text with its control characters and other non-graphic characters escaped, so that a name
// or message from elsewhere cannot send escape sequences to a terminal.
func Printable(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// Group returns a command that only has subcommands, and fails on an unknown one.
func Group(use, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(commands...)
	return group
}

// Size is a flag for a number of bytes, such as 4096, 64MiB or 1GB.
type Size int64

// fractionOfAByte matches a size such as "1.5" or "1.5B", which humanize.ParseBytes would round down.
var fractionOfAByte = regexp.MustCompile(`\.\d*[1-9]\d*\s*[bB]?\s*$`)

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	// Parse a plain number directly: humanize.ParseBytes goes through a float64, and may round a large one.
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		*s = Size(n)
		return nil
	}
	// Commas are refused, because ParseBytes drops them and would read 1,5GiB as 15 GiB.
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") || fractionOfAByte.MatchString(text) {
		return fmt.Errorf("%q is not a size such as 4096, 64MiB or 1.5GB", text)
	}
	*s = Size(n)
	return nil
}

func (s *Size) String() string {
	if *s == 0 {
		return "0"
	}
	return strings.ReplaceAll(humanize.IBytes(uint64(*s)), " ", "")
}

// Type implements pflag.Value.
func (s *Size) Type() string { return "size" }

// Duration is a flag for a length of time, such as 90s, 1.5h or 7d.
type Duration time.Duration

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	parsed, err := str2duration.ParseDuration(strings.TrimSpace(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 90s, 1.5h or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) String() string {
	if *d == 0 {
		return "0"
	}
	return str2duration.String(time.Duration(*d))
}

// Type implements pflag.Value.
func (d *Duration) Type() string { return "duration" }

// Switch is a flag that is on or off.
type Switch bool

// Set implements pflag.Value.
func (s *Switch) Set(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "on", "true", "yes", "1":
		*s = true
	case "off", "false", "no", "0":
		*s = false
	default:
		return fmt.Errorf("%q is neither on nor off", text)
	}
	return nil
}

func (s *Switch) String() string {
	if *s {
		return "on"
	}
	return "off"
}

// Type implements pflag.Value.
func (s *Switch) Type() string { return "on|off" }
