package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier1"
)

func (a *app) logAppend() *cobra.Command {
	var options tier1.OpenOptions
	var quorum quorumFlag
	var rollover cli.Size
	cmd := command("append NAME", "Create or take over a log, and append a record for each line of standard input", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			options.Quorum = quorum.Quorum
			options.RolloverBytes = int64(rollover)
			if err := checkLogOptions(ctx, client, args[0], options); err != nil {
				return err
			}
			log, err := client.Open(ctx, args[0], options)
			if err != nil {
				return err
			}

			ended := make(chan error, 1)
			go func() { ended <- a.appendLines(ctx, log) }()
			// A read of standard input cannot be interrupted. So if the log fails or the user interrupts, the
			// command ends without waiting for the goroutine.
			select {
			case err = <-ended:
			case <-log.Failed():
			case <-ctx.Done():
				return errors.New("interrupted; the records whose addresses were printed are stored, and maybe more")
			}
			closeErr := log.Close(ctx)
			return cmp.Or(closeErr, err)
		})
	cmd.Long = cmd.Short + ".\nEach record's address is printed as soon as it is durable. A record is all the bytes before a line feed."
	cmd.Flags().Var(&quorum, "quorum", "for a new log: "+quorumUsage)
	cmd.Flags().StringVar(&options.Pool, "pool", "", "for a new log: "+poolUsage)
	cmd.Flags().Var(&rollover, "rollover-size", "for a new log: "+rolloverUsage)
	return cmd
}

// checkLogOptions fails if the log exists and was created with other options than the given ones, which
// opening it would silently ignore. It runs before the log is opened, so that such a mistake fences no writer.
func checkLogOptions(ctx context.Context, client *tier1.Client, name string, given tier1.OpenOptions) error {
	if given.Quorum == (fencing.Quorum{}) && given.Pool == "" && given.RolloverBytes == 0 {
		return nil
	}
	info, err := client.Info(ctx, name)
	if errors.Is(err, tier1.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return cmp.Or(
		checkCreationFlag(name, "--quorum", given.Quorum, info.Quorum),
		checkCreationFlag(name, "--pool", given.Pool, info.Pool),
		checkCreationFlag(name, "--rollover-size", given.RolloverBytes, info.RolloverBytes))
}

// splitAtLineFeeds is like bufio.ScanLines, but keeps a carriage return as part of the record.
func splitAtLineFeeds(data []byte, atEOF bool) (int, []byte, error) {
	if line, _, found := bytes.Cut(data, []byte("\n")); found {
		return len(line) + 1, line, nil
	} else if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// appendLines appends each line of standard input as a record, and prints each address once the record is
// durable. At the end of the input it closes the log, which waits for the outstanding records.
func (a *app) appendLines(ctx context.Context, log *tier1.Log) error {
	format := "%d\n"
	if a.json {
		format = "{\"address\":%d}\n"
	}
	// printErr holds the first failure to print an address, which ends both printing and appending.
	printErr := make(chan error, 1)
	printAddress := func(address int64, err error) {
		if err == nil && len(printErr) == 0 {
			if _, err := fmt.Printf(format, address); err != nil {
				printErr <- err
			}
		}
	}

	input := bufio.NewScanner(os.Stdin)
	input.Buffer(make([]byte, 64<<10), tier1.MaxRecordBytes+1)
	input.Split(splitAtLineFeeds)
	line := 1
	for len(printErr) == 0 && input.Scan() {
		if err := log.AppendAsync(ctx, input.Bytes(), printAddress); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		line++
	}

	closeErr := log.Close(ctx)
	err := cmp.Or(closeErr, input.Err())
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is too large: a record takes at most 4 MiB; the lines before it are stored", line)
	case err != nil || len(printErr) == 0:
		return err
	}
	return <-printErr
}

func (a *app) logRead() *cobra.Command {
	var from int64
	var follow bool
	cmd := command("read NAME", "Print a log, a record on each line, without taking ownership", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			out := newLines()
			read := client.Read
			if follow {
				read = client.Follow
			}
			for record, err := range read(ctx, args[0], from) {
				if err != nil {
					flushErr := out.Flush()
					return cmp.Or(flushErr, ignoreInterrupt(ctx, follow, err))
				}
				if a.json {
					out.write(fmt.Appendf(nil, `{"address":%d,"data":%q}`, record.Address, base64.StdEncoding.EncodeToString(record.Data)))
				} else {
					out.write(record.Data)
				}
				if follow {
					if err := out.Flush(); err != nil {
						return err
					}
				}
			}
			return out.Flush()
		})
	cmd.Flags().Int64Var(&from, "from", 0, "start at this `address` (default: the first)")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait at the end for more")
	return cmd
}
