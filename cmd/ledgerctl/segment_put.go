package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/tier2"
)

// put is one run of `segment put`. The segment has tier2.UnfinishedAttribute until it holds all of the input.
type put struct {
	client  *tier2.Client
	name    string
	input   *source
	options tier2.CreateOptions
}

func (a *app) segmentPut() *cobra.Command {
	var options tier2.CreateOptions
	var quorum quorumFlag
	var atomic, resume bool
	var attributes []string
	cmd := command("put NAME FILE|-", "Create a segment and fill it", a.dialStorage,
		func(ctx context.Context, client *tier2.Client, args []string) error {
			input, err := openSource(args[0], args[1], atomic)
			if err != nil {
				return err
			}
			options.Quorum = quorum.Quorum
			options.Attributes = map[string][]byte{}
			for _, text := range attributes {
				attribute, err := parseAssignment(text)
				if err != nil {
					return err
				}
				options.Attributes[attribute.Key] = attribute.Value
			}

			p := put{client: client, name: args[0], input: input, options: options}
			open := p.create
			if resume {
				open = p.resume
			}
			handle, err := open(ctx)
			if err != nil {
				return err
			}
			written, err := p.fill(ctx, handle)
			if err != nil {
				return fmt.Errorf("%w\nThe segment exists now: run this again with --resume and the same input, "+
					"or remove it with `segment rm`", err)
			}
			return a.showWritten(handle, written)
		})
	cmd.Flags().Var(&quorum, "quorum", quorumUsage)
	cmd.Flags().Int64Var(&options.Epoch, "epoch", tier2.NextEpoch, epochUsage)
	cmd.Flags().StringVar(&options.Pool, "pool", "", poolUsage)
	cmd.Flags().Var((*cli.Size)(&options.RolloverBytes), "rollover-size", rolloverUsage)
	cmd.Flags().Var((*cli.Duration)(&options.RolloverAge), "rollover-age", "start a new ledger after this long (default: 1h)")
	cmd.Flags().Var((*cli.Size)(&options.RetentionBytes), "retention-size", "let the cluster drop what lies more than this far from the end")
	cmd.Flags().Var((*cli.Duration)(&options.RetentionAge), "retention-age", "let the cluster drop what is older than this, such as 90m or 7d")
	cmd.Flags().StringArrayVar(&attributes, "attr", nil, "give it this `KEY=VALUE`")
	cmd.Flags().BoolVar(&atomic, "atomic", false, atomicUsage)
	cmd.Flags().BoolVar(&resume, "resume", false, "if the segment exists, check that the input begins with its bytes, and store the rest")
	return cmd
}

// create creates the segment, with the attribute that says that it is unfinished.
func (p put) create(ctx context.Context) (tier2.Handle, error) {
	p.options.Attributes[tier2.UnfinishedAttribute] = []byte("put")
	handle, err := p.client.Create(ctx, p.name, p.options)
	if errors.Is(err, tier2.ErrExists) {
		if info, infoErr := p.client.Info(ctx, p.name); infoErr == nil && info.Unfinished {
			err = fmt.Errorf("%w\nAn earlier put of it is unfinished; add --resume to go on with that", err)
		}
	}
	return handle, err
}

// fill writes the rest of the input, and then removes the attribute that says that the segment is unfinished.
// It returns how many bytes were acknowledged.
func (p put) fill(ctx context.Context, handle tier2.Handle) (int64, error) {
	written, err := p.input.store(ctx, p.client, handle, new(p.input.skipped))
	if err != nil {
		return written, err
	}
	return written, p.client.UpdateAttributes(ctx, handle, tier2.AttributeUpdate{Key: tier2.UnfinishedAttribute, Remove: true})
}

// resume takes over the segment of an earlier put, or creates it if there is none, and skips the input that
// the segment already has. It compares the two before the takeover, so that a wrong input fences no writer.
// After the takeover it compares whatever the old owner has written in between.
func (p put) resume(ctx context.Context) (tier2.Handle, error) {
	info, err := p.client.Info(ctx, p.name)
	if errors.Is(err, tier2.ErrNotFound) {
		return p.create(ctx)
	} else if err != nil {
		return tier2.Handle{}, err
	}
	if err := p.checkResumable(info); err != nil {
		return tier2.Handle{}, err
	}
	if err := p.compare(ctx, tier2.Handle{Name: p.name, Incarnation: info.Incarnation, Mode: tier2.ModeObserve}); err != nil {
		return tier2.Handle{}, err
	}

	handle, err := p.client.OpenWrite(ctx, p.name, p.options.Epoch)
	if err != nil {
		return tier2.Handle{}, err
	} else if handle.Incarnation != info.Incarnation {
		return tier2.Handle{}, fmt.Errorf("segment %q was replaced meanwhile; try again", p.name)
	}
	if err := p.compare(ctx, handle); err != nil {
		return tier2.Handle{}, err
	}
	return handle, p.client.UpdateAttributes(ctx, handle, tier2.AttributeUpdate{Key: tier2.UnfinishedAttribute, Value: []byte("put")})
}

// checkResumable fails if the segment is truncated or sealed, or was created with other options than the given
// ones.
func (p put) checkResumable(info tier2.Info) error {
	if info.StartOffset > 0 {
		return fmt.Errorf("segment %q is truncated, so its first %d bytes cannot be compared with the input; remove it, and put it again",
			p.name, info.StartOffset)
	} else if info.Sealed {
		return fmt.Errorf("segment %q is sealed; unseal it to resume a put", p.name)
	}

	given := p.options
	err := cmp.Or(
		checkCreationFlag(p.name, "--quorum", given.Quorum, info.Quorum),
		checkCreationFlag(p.name, "--pool", given.Pool, info.Pool),
		checkCreationFlag(p.name, "--rollover-size", given.RolloverBytes, info.RolloverBytes),
		checkCreationFlag(p.name, "--rollover-age", given.RolloverAge, info.RolloverAge),
		checkCreationFlag(p.name, "--retention-size", given.RetentionBytes, info.RetentionBytes),
		checkCreationFlag(p.name, "--retention-age", given.RetentionAge, info.RetentionAge))
	for key, value := range given.Attributes {
		if stored, found := info.Attributes[key]; !found || !bytes.Equal(stored, value) {
			err = cmp.Or(err, fmt.Errorf("--attr: segment %q was created without %s=%s; leave that out, and use `segment attr set`",
				p.name, key, value))
		}
	}
	return err
}

// compare checks that the input matches the segment, from the input's current position to the segment's end.
// It consumes that much of the input.
func (p put) compare(ctx context.Context, handle tier2.Handle) error {
	stored, given := make([]byte, 4<<20), make([]byte, 4<<20)
	for {
		from := p.input.skipped
		n, err := p.client.Read(ctx, handle, from, stored)
		if err != nil || n == 0 {
			return err
		}
		_, err = io.ReadFull(p.input, given[:n])
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("the input has %d bytes, and segment %q has more; give the whole input of the first put", p.input.skipped, p.name)
		case err != nil:
			return err
		case !bytes.Equal(stored[:n], given[:n]):
			return fmt.Errorf("the input differs from segment %q between bytes %d and %d; "+
				"give the input of the first put, or remove the segment",
				p.name, from, p.input.skipped)
		}
	}
}

// checkCreationFlag checks a flag that only takes effect when a segment or log is created. It fails if the
// flag was given and differs from the existing one's stored value.
func checkCreationFlag[Value comparable](name, flag string, given, stored Value) error {
	var unset Value
	if given == unset || given == stored {
		return nil
	}
	has := "the default"
	if stored != unset {
		has = fmt.Sprint(stored)
	}
	return fmt.Errorf("%s is %v, and %q was created with %s; that cannot change, so leave the flag out", flag, given, name, has)
}
