package main

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 1000
)

// addNameCompletion sets up shell completion for a command and all its subcommands, and returns the command.
// The placeholders in each usage line decide what is offered: files for FILE, and the result of names for an
// argument that is a name.
func addNameCompletion(names func(ctx context.Context, prefix string) []string, group *cobra.Command) *cobra.Command {
	for _, cmd := range group.Commands() {
		addNameCompletion(names, cmd)
	}
	placeholders := strings.Fields(group.Use)[1:]
	group.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) >= len(placeholders):
		case strings.HasPrefix(placeholders[len(args)], "FILE"):
			return nil, cobra.ShellCompDirectiveDefault
		case slices.Contains([]string{"NAME", "TARGET", "SOURCE", "[PREFIX]"}, placeholders[len(args)]):
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			return names(ctx, prefix), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return group
}

// nameLister returns a function that lists the names with a prefix, for completion. The function leaves out
// names with characters that a terminal could interpret. After an error it silently returns the names that it
// has.
func nameLister[Client interface{ Close() }, Info any](dial func(context.Context) (Client, error),
	list func(Client, context.Context, string, string) iter.Seq2[Info, error], nameOf func(Info) string,
) func(context.Context, string) []string {
	return func(ctx context.Context, prefix string) (names []string) {
		client, err := dial(ctx)
		if err != nil {
			return nil
		}
		defer client.Close()
		for info, err := range list(client, ctx, prefix, "") {
			if err != nil || len(names) == maxCompletions {
				break
			}
			if name := nameOf(info); cli.Printable(name) == name {
				names = append(names, name)
			}
		}
		return names
	}
}

func (a *app) completingSegments(group *cobra.Command) *cobra.Command {
	return addNameCompletion(nameLister(a.dialStorage, (*tier2.Client).List, func(info tier2.Info) string { return info.Name }), group)
}

func (a *app) completingLogs(group *cobra.Command) *cobra.Command {
	return addNameCompletion(nameLister(a.dialLogs, (*tier1.Client).List, func(info tier1.Info) string { return info.Name }), group)
}
