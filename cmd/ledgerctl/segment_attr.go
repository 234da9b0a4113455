package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier2"
)

func (a *app) segmentAttr() *cobra.Command {
	return cli.Group("attr", "A segment's small keys and values",
		command("ls NAME", "List attributes", a.dialStorage, a.listAttributes),
		command("get NAME KEY", "Print one attribute's value", a.dialStorage, a.getAttribute),
		a.attrCommand("set NAME KEY=VALUE...", "Set attributes, all or none", parseAssignment),
		a.attrCommand("rm NAME KEY...", "Remove attributes, all or none", func(key string) (tier2.AttributeUpdate, error) {
			return tier2.AttributeUpdate{Key: key, Remove: true}, nil
		}))
}

func (a *app) listAttributes(ctx context.Context, client *tier2.Client, args []string) error {
	info, err := client.Info(ctx, args[0])
	if err != nil {
		return err
	}
	var rows []row
	for _, key := range slices.Sorted(maps.Keys(info.Attributes)) {
		rows = append(rows, row{key, string(info.Attributes[key])})
	}
	return a.show(textValues(info.Attributes), rows...)
}

func (a *app) getAttribute(ctx context.Context, client *tier2.Client, args []string) error {
	info, err := client.Info(ctx, args[0])
	if err != nil {
		return err
	}
	value, present := info.Attributes[args[1]]
	switch {
	case !present:
		return fmt.Errorf("segment %q has no attribute %q; `segment attr ls` lists them", args[0], args[1])
	case a.json:
		return a.show(text(value))
	}
	out := newLines()
	out.write(value)
	return out.Flush()
}

func parseAssignment(text string) (tier2.AttributeUpdate, error) {
	key, value, ok := strings.Cut(text, "=")
	if !ok {
		return tier2.AttributeUpdate{}, fmt.Errorf("%q is not of the form KEY=VALUE", text)
	}
	return tier2.AttributeUpdate{Key: key, Value: []byte(value)}, nil
}

// attrCommand builds a command that changes attributes in one atomic update, under the conditions of --if and
// --if-absent. parse turns each argument after the segment's name into a change.
func (a *app) attrCommand(use, short string, parse func(string) (tier2.AttributeUpdate, error)) *cobra.Command {
	var updates []tier2.AttributeUpdate
	var equal, absent []string
	cmd := a.editCommand(use, short, func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
		return e.UpdateAttributes(ctx, handle, updates...)
	})
	// Each condition is sent as a conditional update that changes nothing: it removes a key if absent, or sets
	// a key to the value that it must already have. The conditions come before the real changes.
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		for _, key := range absent {
			updates = append(updates, tier2.AttributeUpdate{Key: key, Remove: true, If: tier2.IfAbsent})
		}
		for _, text := range equal {
			update, err := parseAssignment(text)
			if err != nil {
				return err
			}
			update.If = tier2.IfEqual
			update.Expected = update.Value
			updates = append(updates, update)
		}
		for _, text := range args[1:] {
			update, err := parse(text)
			if err != nil {
				return err
			}
			updates = append(updates, update)
		}
		return nil
	}
	cmd.Flags().StringArrayVar(&equal, "if", nil, "only if the segment has this `KEY=VALUE`")
	cmd.Flags().StringArrayVar(&absent, "if-absent", nil, "only if the segment lacks this `KEY`")
	return cmd
}
