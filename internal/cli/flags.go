package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var paddedNumber = regexp.MustCompile(`^([+-]?)0+(\d)`)

// asTyped is a flag's value that is used as it was typed, or refused.
type asTyped struct {
	pflag.Value
	isPath bool
	// given is the text of an earlier Set.
	given *string
}

// takeAsTyped applies asTyped to the flags of a command and of those below it, but for flags that take a list.
func takeAsTyped(cmd *cobra.Command) {
	wrap := func(flag *pflag.Flag) {
		_, isList := flag.Value.(pflag.SliceValue)
		if _, isWrapped := flag.Value.(*asTyped); !isList && !isWrapped {
			placeholder, _ := pflag.UnquoteUsage(flag)
			flag.Value = &asTyped{Value: flag.Value, isPath: placeholder == "file" || placeholder == "directory"}
		}
	}
	cmd.Flags().VisitAll(wrap)
	cmd.PersistentFlags().VisitAll(wrap)
	for _, below := range cmd.Commands() {
		takeAsTyped(below)
	}
}

func (v *asTyped) Set(text string) error {
	if v.given != nil && *v.given != text {
		return fmt.Errorf("it takes one value, and was given %q before", *v.given)
	}
	if v.isPath && strings.HasPrefix(text, "~") {
		return errors.New("only a shell expands ~; write the full path, or ./~ for a directory of that name")
	}
	v.given = new(text)
	// Go's parser would read 010 as 8.
	if strings.Contains(v.Type(), "int") {
		text = paddedNumber.ReplaceAllString(text, "$1$2")
	}
	return v.Value.Set(text)
}
