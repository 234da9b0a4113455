package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// paddedNumber matches the leading zeros of an integer, between its sign and its first digit that counts.
var paddedNumber = regexp.MustCompile(`^([+-]?)0+(\d)`)

// strictValue wraps a flag's value so that it never silently means something other than the user typed. It
// refuses a second, different value for the flag, and a path that starts with a ~ that no shell has expanded.
// It reads an integer with leading zeros as decimal.
type strictValue struct {
	pflag.Value
	// isPath is set if the flag's help text calls its value a `file` or `directory`.
	isPath bool
	// given is the text from an earlier call of Set, or nil.
	given *string
}

// makeFlagsStrict wraps each flag of cmd and its subcommands in a strictValue. It skips flags that take a
// list, since those may be repeated.
func makeFlagsStrict(cmd *cobra.Command) {
	wrap := func(flag *pflag.Flag) {
		_, isList := flag.Value.(pflag.SliceValue)
		if _, isWrapped := flag.Value.(*strictValue); !isList && !isWrapped {
			placeholder, _ := pflag.UnquoteUsage(flag)
			flag.Value = &strictValue{Value: flag.Value, isPath: placeholder == "file" || placeholder == "directory"}
		}
	}
	cmd.Flags().VisitAll(wrap)
	cmd.PersistentFlags().VisitAll(wrap)
	for _, below := range cmd.Commands() {
		makeFlagsStrict(below)
	}
}

func (v *strictValue) Set(text string) error {
	if v.given != nil && *v.given != text {
		return fmt.Errorf("it takes one value, and was given %q before", *v.given)
	}
	if v.isPath && strings.HasPrefix(text, "~") {
		return errors.New("only a shell expands ~; write the full path, or ./~ for a directory of that name")
	}
	v.given = new(text)
	// Drop leading zeros, since pflag would read 010 as octal 8.
	if strings.Contains(v.Type(), "int") {
		text = paddedNumber.ReplaceAllString(text, "$1$2")
	}
	return v.Value.Set(text)
}
