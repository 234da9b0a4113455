package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier2"
)

// source is the input of put or append. It is opened before the segment is touched, so that a wrong path
// creates no segment and fences no writer.
type source struct {
	file *os.File
	// size is -1 if unknown.
	size int64
	// whole holds, with --atomic, all of the input that has not been skipped.
	whole  []byte
	atomic bool
	// skipped is how much of the input has been read without being sent, since the segment has it already.
	skipped int64
}

// Read consumes input that will not be sent, and counts it as skipped. A resumed put reads it to compare it
// with the segment.
func (s *source) Read(p []byte) (n int, err error) {
	if s.atomic {
		n = copy(p, s.whole)
		s.whole = s.whole[n:]
		if n == 0 {
			err = io.EOF
		}
	} else {
		n, err = s.file.Read(p)
	}
	s.skipped += int64(n)
	return n, err
}

const atomicUsage = "store all of the input or none of it, as one write of up to 64 MiB"

// openSource opens the file at path, or standard input for "-". With atomic it reads the whole input at once.
// name is the segment's, and is only used in an error.
func openSource(name, path string, atomic bool) (*source, error) {
	s := &source{file: os.Stdin, size: -1, atomic: atomic}
	var err error
	if path != "-" {
		s.file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
	}
	info, err := s.file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory; give a file, or pipe an archive to -", path)
	case info.Mode().IsRegular() && info.Size() > 0:
		s.size = info.Size()
	}
	if !atomic {
		return s, nil
	}

	if s.size <= tier2.MaxWriteBytes {
		s.whole, err = io.ReadAll(io.LimitReader(s.file, tier2.MaxWriteBytes+1))
	}
	if max(s.size, int64(len(s.whole))) > tier2.MaxWriteBytes {
		err = &tier2.Error{
			Kind: tier2.ErrTooLarge, Segment: name,
			Detail: "one atomic write takes at most 64 MiB; leave out --atomic to stream it",
		}
	}
	return s, err
}

// send writes the rest of the input at offset, or at the segment's end if offset is nil. It returns how many
// bytes were acknowledged.
func (s *source) send(ctx context.Context, client *tier2.Client, handle tier2.Handle, offset *int64) (int64, error) {
	writer := client.NewWriter(ctx, handle)
	if offset != nil {
		// An empty write checks the offset, so that a wrong offset fails even if the input is empty.
		if err := client.Write(ctx, handle, *offset, nil); err != nil {
			return 0, err
		}
		writer = client.NewWriterAt(ctx, handle, *offset)
	}

	done := make(chan error, 1)
	go func() {
		var err error
		if s.atomic {
			_, err = writer.Write(s.whole)
		} else {
			_, err = writer.ReadFrom(s.file)
		}
		closeErr := writer.Close()
		done <- cmp.Or(closeErr, err)
	}()

	progress := newProgress("write", s.size, s.file)
	defer func() { _ = progress.Finish() }()
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return writer.Acknowledged(), err
		// A read of standard input cannot be interrupted, so the next two cases return without waiting for the
		// goroutine.
		case <-writer.Failed():
			return writer.Acknowledged(), writer.Err()
		case <-ctx.Done():
			return writer.Acknowledged(), errors.New("interrupted")
		case <-ticker.C:
			_ = progress.Set64(s.skipped + writer.Acknowledged())
		}
	}
}

// store is send, with an error that also tells the user how much of the input is stored.
func (s *source) store(ctx context.Context, client *tier2.Client, handle tier2.Handle, offset *int64) (int64, error) {
	written, err := s.send(ctx, client, handle, offset)
	if err != nil && written > 0 {
		err = fmt.Errorf("%w\nThe first %d bytes of the input are stored, and maybe more: `segment info` shows how far it got",
			err, s.skipped+written)
	}
	return written, err
}

func (a *app) showWritten(handle tier2.Handle, written int64) error {
	return a.show(struct {
		Name    string `json:"name"`
		Written int64  `json:"written"`
		Epoch   int64  `json:"epoch"`
	}{handle.Name, written, handle.Epoch.Number},
		row{fmt.Sprintf("wrote %s to %s", byteCount(written), handle.Name)})
}

func (a *app) segmentAppend() *cobra.Command {
	var offset cli.Size
	var epoch int64
	var atomic bool
	var cmd *cobra.Command
	cmd = command("append NAME FILE|-", "Take ownership of a segment and append to it", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			input, err := openSource(args[0], args[1], atomic)
			if err != nil {
				return err
			}
			var at *int64
			if cmd.Flags().Changed("offset") {
				at = new(int64(offset))
				// Check the offset before the takeover, so that a wrong offset fences no writer.
				if info, err := client.Info(ctx, args[0]); err == nil && info.Length != *at {
					detail := fmt.Sprintf("the next write goes at %d, not %d", info.Length, *at)
					return &tier2.Error{Kind: tier2.ErrBadOffset, Segment: args[0], Detail: detail}
				}
			}
			handle, err := client.OpenWrite(ctx, args[0], epoch)
			if err != nil {
				return err
			}
			written, err := input.store(ctx, client, handle, at)
			if err != nil {
				return err
			}
			return a.showWritten(handle, written)
		})
	cmd.Flags().Var(&offset, "offset", "fail unless the segment has exactly this length")
	cmd.Flags().Int64Var(&epoch, "epoch", tier2.NextEpoch, epochUsage)
	cmd.Flags().BoolVar(&atomic, "atomic", false, atomicUsage)
	return cmd
}
