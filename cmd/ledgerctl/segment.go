package main

import (
	"context"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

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
	Unfinished     bool       `json:"unfinished"`
	Quorum         quorumJSON `json:"quorum"`
	Pool           string     `json:"pool"`
	Extents        int64      `json:"extents"`
	RetentionBytes int64      `json:"retention_bytes"`
	RetentionAgeMs int64      `json:"retention_age_ms"`
	Created        string     `json:"created"`
	// Unreadable is set, in a listing, for a segment whose head is missing or undecodable. Only its name is
	// known.
	Unreadable bool `json:"unreadable,omitempty"`
	// Attributes are left out of listings.
	Attributes map[string]text `json:"attributes,omitzero"`
}

func describeSegment(info tier2.Info) segmentJSON {
	return segmentJSON{
		Name: info.Name, Length: info.Length, StartOffset: info.StartOffset, Epoch: info.Epoch.Number, EpochAutomatic: info.Epoch.Automatic,
		Sealed: info.Sealed, Unfinished: info.Unfinished, Quorum: quorumJSON(info.Quorum), Pool: info.Pool, Extents: info.Extents,
		RetentionBytes: info.RetentionBytes, RetentionAgeMs: info.RetentionAge.Milliseconds(), Created: timestamp(info.Created),
		Unreadable: info.Epoch.Number == 0,
	}
}

func (a *app) showSegment(info tier2.Info) error {
	s := describeSegment(info)
	s.Attributes = textValues(info.Attributes)
	rows := []row{
		{"name", s.Name},
		{"length", byteCount(s.Length)},
		{"start offset", s.StartOffset},
		{"epoch", info.Epoch},
		{"sealed", s.Sealed},
		{"quorum", s.Quorum},
		{"pool", s.Pool},
		{"extents", s.Extents},
		{"created", s.Created},
	}
	if info.Unfinished {
		rows = append(rows, row{"unfinished", "a put is running or was interrupted; `segment put --resume` finishes it"})
	}
	if info.RetentionBytes > 0 {
		rows = append(rows, row{"retention size", byteCount(info.RetentionBytes)})
	}
	if info.RetentionAge > 0 {
		rows = append(rows, row{"retention age", new(cli.Duration(info.RetentionAge))})
	}
	for _, key := range slices.Sorted(maps.Keys(s.Attributes)) {
		rows = append(rows, row{"attribute", key + " = " + string(s.Attributes[key])})
	}
	return a.show(s, rows...)
}

func (a *app) segmentList() *cobra.Command {
	return command("ls [PREFIX]", "List segments", a.dialStorage, func(ctx context.Context, client *tier2.Client, args []string) error {
		segments := []segmentJSON{}
		rows := []row{{"NAME", "LENGTH", "START", "EPOCH", "SEALED"}}
		for info, err := range client.List(ctx, strings.Join(args, ""), "") {
			if err != nil {
				return err
			}
			s := describeSegment(info)
			cells := row{s.Name, orUnknown(s.Length), s.StartOffset, s.Epoch, s.Sealed}
			if s.Unreadable {
				cells = row{s.Name, "unreadable", "-", "-", "-"}
			} else if s.Unfinished {
				cells = append(cells, "unfinished")
			}
			segments = append(segments, s)
			rows = append(rows, cells)
		}
		return a.show(segments, rows...)
	})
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
			// Show the epoch that this takeover got, even if another takeover has followed.
			info.Epoch = handle.Epoch
			return a.showSegment(info)
		})
	cmd.Flags().Int64Var(&epoch, "epoch", tier2.NextEpoch, epochUsage)
	return cmd
}

func (a *app) segmentCat() *cobra.Command {
	var offset, length cli.Size
	var follow bool
	var cmd *cobra.Command
	cmd = command("cat NAME", "Write a segment to standard output, without taking ownership", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			info, err := infoDespiteTail(ctx, client, args[0])
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("offset") {
				offset = cli.Size(info.StartOffset)
			}
			if !cmd.Flags().Changed("length") {
				length = math.MaxInt64
			}

			handle := tier2.Handle{Name: info.Name, Incarnation: info.Incarnation, Mode: tier2.ModeObserve}
			// A read of no bytes fails if the offset is invalid.
			if _, err := client.Read(ctx, handle, int64(offset), nil); err != nil || length == 0 {
				return err
			}
			if follow {
				return ignoreInterrupt(ctx, true, catFollowing(ctx, client, handle, int64(offset), int64(length)))
			}
			if info.Length >= 0 {
				length = max(0, min(length, cli.Size(info.Length)-offset))
			}
			return cat(ctx, client, handle, int64(offset), int64(length))
		})
	cmd.Flags().Var(&offset, "offset", "start at this byte (default: the start offset)")
	cmd.Flags().Var(&length, "length", "write at most this many bytes (default: to the end)")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait at the end for more, until the segment is sealed")
	return cmd
}

func cat(ctx context.Context, client *tier2.Client, handle tier2.Handle, offset, length int64) error {
	reader := client.NewReader(ctx, handle)
	if _, err := reader.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	progress := newProgress("cat", length, os.Stdout)
	defer func() { _ = progress.Finish() }()
	_, err := io.CopyBuffer(io.MultiWriter(os.Stdout, progress), io.LimitReader(reader, length), make([]byte, 1<<20))
	return err
}

func catFollowing(ctx context.Context, client *tier2.Client, handle tier2.Handle, offset, length int64) error {
	for data, err := range client.Follow(ctx, handle, offset) {
		if err != nil {
			return err
		}
		if _, err := os.Stdout.Write(data[:min(int64(len(data)), length)]); err != nil {
			return err
		}
		length -= int64(len(data))
		if length <= 0 {
			return nil
		}
	}
	return nil
}
