package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier2"
)

// editor is the client of a command that changes a segment without appending to it.
type editor struct {
	*tier2.Client
	// epoch is the value of --epoch, or 0.
	epoch int64
}

// handle returns a handle that may change a segment. With --epoch it takes the segment over. Otherwise it uses
// the current owner's epoch, so that owner stays the owner.
func (e editor) handle(ctx context.Context, name string) (tier2.Handle, error) {
	if e.epoch != 0 {
		return e.OpenWrite(ctx, name, e.epoch)
	}
	info, err := infoDespiteTail(ctx, e.Client, name)
	return tier2.Handle{Name: name, Incarnation: info.Incarnation, Epoch: info.Epoch, Mode: tier2.ModeWrite}, err
}

// infoDespiteTail is client.Info that also works for a segment whose tail cannot be recovered. It then takes
// the information from a listing, where such a segment has a length of -1.
func infoDespiteTail(ctx context.Context, client *tier2.Client, name string) (tier2.Info, error) {
	info, err := client.Info(ctx, name)
	if errors.Is(err, tier2.ErrTooFewBookies) || errors.Is(err, tier2.ErrCorrupt) {
		next, stop := iter.Pull2(client.List(ctx, name, ""))
		defer stop()
		if first, listErr, _ := next(); listErr == nil && first.Name == name {
			return first, nil
		}
	}
	return info, err
}

// editCommand builds a command that changes the segment named by its first argument. edit gets the remaining
// arguments. The command prints nothing on success, except with --json.
func (a *app) editCommand(use, short string, edit func(ctx context.Context, e editor, handle tier2.Handle, args []string) error) *cobra.Command {
	var epoch int64
	cmd := command(use, short, a.dialStorage, func(ctx context.Context, client *tier2.Client, args []string) error {
		e := editor{client, epoch}
		// For concat, check that the source exists before taking the target over, so that a mistyped name
		// fences no writer.
		if epoch != 0 && strings.HasSuffix(use, "SOURCE") {
			if _, err := e.Observe(ctx, args[1]); err != nil {
				return err
			}
		}
		handle, err := e.handle(ctx, args[0])
		if err == nil {
			err = edit(ctx, e, handle, args[1:])
		}
		return a.showSuccess(handle.Name, handle.Epoch.Number, err)
	})
	cmd.Flags().Int64Var(&epoch, "epoch", 0, "take ownership at this `epoch` first (default: act for the current owner)")
	return cmd
}

func (a *app) segmentSeal() *cobra.Command {
	return a.editCommand("seal NAME", "Refuse further writes", func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
		return e.Seal(ctx, handle)
	})
}

func (a *app) segmentUnseal() *cobra.Command {
	return a.editCommand("unseal NAME", "Allow writes again", func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
		return e.Unseal(ctx, handle)
	})
}

func (a *app) segmentRemove() *cobra.Command {
	return a.editCommand("rm NAME", "Delete a segment", func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
		return e.Delete(ctx, handle)
	})
}

func (a *app) segmentTruncate() *cobra.Command {
	var offset cli.Size
	cmd := a.editCommand("truncate NAME OFFSET", "Drop the bytes before an offset",
		func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
			return e.Truncate(ctx, handle, int64(offset))
		})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if err := offset.Set(args[1]); err != nil {
			return fmt.Errorf("OFFSET: %w", err)
		}
		return nil
	}
	return cmd
}

func (a *app) segmentConcat() *cobra.Command {
	var offset cli.Size
	var cmd *cobra.Command
	cmd = a.editCommand("concat TARGET SOURCE", "Move a sealed segment to the end of another, without copying it",
		func(ctx context.Context, e editor, target tier2.Handle, args []string) error {
			source, err := e.handle(ctx, args[0])
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("offset") {
				return e.ConcatAt(ctx, target, int64(offset), source)
			}
			return e.Concat(ctx, target, source)
		})
	cmd.Flags().Var(&offset, "offset", "fail unless the target has exactly this length")
	return cmd
}
