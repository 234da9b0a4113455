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

// editor gives a command the handles with which it changes segments.
type editor struct {
	*tier2.Client
	epoch int64
}

// handle acts for the segment's owner, who is left alone, unless an epoch was given.
func (e editor) handle(ctx context.Context, name string) (tier2.Handle, error) {
	if e.epoch != 0 {
		return e.OpenWrite(ctx, name, e.epoch)
	}
	info, err := infoDespiteTail(ctx, e.Client, name)
	return tier2.Handle{Name: name, Incarnation: info.Incarnation, Epoch: info.Epoch, Mode: tier2.ModeWrite}, err
}

// infoDespiteTail also describes a segment whose open ledger cannot be recovered, as a listing does: with a length of -1.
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

// editCommand changes the segment that its first argument names. It says nothing
// on success, except with --json.
func (a *app) editCommand(use, short string, edit func(ctx context.Context, e editor, handle tier2.Handle, args []string) error) *cobra.Command {
	var epoch int64
	cmd := command(use, short, a.dialStorage, func(ctx context.Context, client *tier2.Client, args []string) error {
		e := editor{client, epoch}
		// A mistyped name should fence no one.
		if epoch != 0 && strings.HasSuffix(use, "SOURCE") {
			if _, err := e.Observe(ctx, args[1]); err != nil {
				return err
			}
		}
		handle, err := e.handle(ctx, args[0])
		if err == nil {
			err = edit(ctx, e, handle, args[1:])
		}
		return a.done(handle.Name, handle.Epoch.Number, err)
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
	cmd := a.editCommand("truncate NAME OFFSET", "Drop the bytes before an offset", func(ctx context.Context, e editor, handle tier2.Handle, _ []string) error {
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
