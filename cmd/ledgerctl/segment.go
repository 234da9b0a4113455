package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier2"
)

type segmentJSON struct {
	Name           string     `json:"name"`
	Length         int64      `json:"length"`
	StartOffset    int64      `json:"start_offset"`
	Epoch          int64      `json:"epoch"`
	EpochAutomatic bool       `json:"epoch_automatic"`
	Sealed         bool       `json:"sealed"`
	Quorum         quorumJSON `json:"quorum"`
	Extents        int64      `json:"extents"`
	Created        string     `json:"created"`
}

func (a *app) showSegment(info tier2.Info) error {
	return a.show(segmentJSON{
		Name: info.Name, Length: info.Length, StartOffset: info.StartOffset, Epoch: info.Epoch.Number, EpochAutomatic: info.Epoch.Automatic,
		Sealed: info.Sealed, Quorum: quorumJSON(info.Quorum), Extents: info.Extents, Created: timestamp(info.Created),
	},
		row{"name", info.Name}, row{"length", byteCount(info.Length)}, row{"start offset", info.StartOffset}, row{"epoch", info.Epoch},
		row{"sealed", info.Sealed}, row{"quorum", info.Quorum}, row{"extents", info.Extents}, row{"created", timestamp(info.Created)})
}

func (a *app) segmentInfo() *cobra.Command {
	return command("info NAME", "Describe a segment, without taking ownership", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			info, err := client.Info(ctx, args[0])
			if err != nil {
				return err
			}
			return a.showSegment(info)
		})
}

const epochUsage = "own the segment at this `epoch` (default: the next one)"

func (a *app) segmentTakeover() *cobra.Command {
	var epoch int64
	cmd := command("takeover NAME", "Take ownership of a segment, fencing its writer", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			handle, err := client.OpenWrite(ctx, args[0], epoch)
			if err != nil {
				return err
			}
			info, err := client.Info(ctx, args[0])
			if err != nil {
				return err
			}
			info.Epoch = handle.Epoch // not that of someone who has come since
			return a.showSegment(info)
		})
	cmd.Flags().Int64Var(&epoch, "epoch", tier2.NextEpoch, epochUsage)
	return cmd
}

func (a *app) segmentCat() *cobra.Command {
	var offset, length cli.Size
	var cmd *cobra.Command
	cmd = command("cat NAME", "Write a segment to standard output, without taking ownership", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			if !cmd.Flags().Changed("length") {
				length = math.MaxInt64
			}
			return cat(ctx, client, args[0], int64(offset), int64(length))
		})
	cmd.Flags().Var(&offset, "offset", "start at this byte")
	cmd.Flags().Var(&length, "length", "write at most this many bytes (default: to the end)")
	return cmd
}

func cat(ctx context.Context, client *tier2.Client, name string, offset, length int64) error {
	handle, err := client.Observe(ctx, name)
	if err != nil {
		return err
	}
	reader := client.NewReader(ctx, handle)
	end, err := reader.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if offset > end {
		return &tier2.Error{Kind: tier2.ErrOutOfRange, Segment: name, Detail: fmt.Sprintf("offset %d is past its length, %d", offset, end)}
	}
	if _, err := reader.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	length = min(length, end-offset)
	progress := newProgress("cat", length, os.Stdout)
	defer func() { _ = progress.Finish() }()
	_, err = io.CopyBuffer(io.MultiWriter(os.Stdout, progress), io.LimitReader(reader, length), make([]byte, 1<<20))
	return err
}
