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

// completing has the shell offer names for the arguments of a group's commands that take one.
func completing(names func(ctx context.Context, prefix string) []string, group *cobra.Command) *cobra.Command {
	for _, cmd := range group.Commands() {
		completing(names, cmd)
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

// namesOf leaves out what a terminal could take for a command, and gives up quietly.
func namesOf[Client interface{ Close() }, Info any](dial func(context.Context) (Client, error),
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
	return completing(namesOf(a.dialStorage, (*tier2.Client).List, func(info tier2.Info) string { return info.Name }), group)
}

func (a *app) completingLogs(group *cobra.Command) *cobra.Command {
	return completing(namesOf(a.dialLogs, (*tier1.Client).List, func(info tier1.Info) string { return info.Name }), group)
}
