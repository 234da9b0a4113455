package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier1"
)

type logJSON struct {
	Name         string     `json:"name"`
	Epoch        int64      `json:"epoch"`
	FirstAddress int64      `json:"first_address"`
	NextAddress  int64      `json:"next_address"`
	Records      int64      `json:"records"`
	Disabled     bool       `json:"disabled"`
	Quorum       quorumJSON `json:"quorum"`
	Pool         string     `json:"pool"`
	Ledgers      int64      `json:"ledgers"`
	Created      string     `json:"created"`
	// Unreadable is set, in a listing, for a log whose head is missing or undecodable. Only its name is known.
	Unreadable bool `json:"unreadable,omitempty"`
}

func describeLog(info tier1.Info) logJSON {
	return logJSON{
		Name: info.Name, Epoch: info.Epoch, FirstAddress: info.FirstAddress, NextAddress: info.NextAddress,
		Records:  max(-1, info.NextAddress-info.FirstAddress),
		Disabled: info.Disabled, Quorum: quorumJSON(info.Quorum), Pool: info.Pool, Ledgers: info.Ledgers,
		Created: timestamp(info.Created), Unreadable: info.Epoch == 0,
	}
}

// showLog prints a log's details. If epoch is not 0, it is shown in place of the log's current epoch, so that
// a takeover prints the epoch that it got even if another takeover has followed.
func (a *app) showLog(ctx context.Context, client *tier1.Client, name string, epoch int64) error {
	info, err := client.Info(ctx, name)
	if err != nil {
		return err
	}
	info.Epoch = cmp.Or(epoch, info.Epoch)
	l := describeLog(info)
	return a.show(l, row{"name", l.Name}, row{"records", l.Records},
		row{"first address", l.FirstAddress}, row{"next address", l.NextAddress},
		row{"epoch", l.Epoch}, row{"disabled", l.Disabled}, row{"quorum", l.Quorum}, row{"pool", l.Pool},
		row{"ledgers", l.Ledgers}, row{"created", l.Created})
}

func (a *app) logInfo() *cobra.Command {
	return command("info NAME", "Describe a log, without taking ownership", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			return a.showLog(ctx, client, args[0], 0)
		})
}

func (a *app) logList() *cobra.Command {
	return command("ls [PREFIX]", "List logs", a.dialLogs, func(ctx context.Context, client *tier1.Client, args []string) error {
		logs := []logJSON{}
		rows := []row{{"NAME", "RECORDS", "FIRST", "NEXT", "EPOCH", "DISABLED"}}
		for info, err := range client.List(ctx, strings.Join(args, ""), "") {
			if err != nil {
				return err
			}
			l := describeLog(info)
			cells := row{l.Name, orUnknown(l.Records), l.FirstAddress, orUnknown(l.NextAddress), l.Epoch, l.Disabled}
			if l.Unreadable {
				cells = row{l.Name, "unreadable", "-", "-", "-", "-"}
			}
			logs = append(logs, l)
			rows = append(rows, cells)
		}
		return a.show(logs, rows...)
	})
}

func (a *app) logTakeover() *cobra.Command {
	return command("takeover NAME", "Take ownership of a log, fencing its writer", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			log, err := client.Open(ctx, args[0], tier1.OpenOptions{MustExist: true})
			if err != nil {
				return err
			}
			closeErr := log.Close(ctx)
			showErr := a.showLog(ctx, client, args[0], log.Epoch())
			return cmp.Or(closeErr, showErr)
		})
}

// changeLogAsOwner calls a method of the log service with a handle at the log's current epoch. It does not
// open the log, which would take it over, so the current owner stays the owner.
func changeLogAsOwner[Request, Response any](ctx context.Context, a *app, set *failover.Set, name string,
	method func(logv1.LogServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error),
	request func(*logv1.Handle) Request,
) error {
	log := failure.Log(name)
	if err := log.ValidateName(); err != nil {
		return err
	}
	found, err := failover.Call(ctx, set, logv1.NewLogServiceClient, logv1.LogServiceClient.Info, &logv1.InfoRequest{Name: name})
	if err != nil {
		return failover.TypedError(log, err)
	}
	owner := &logv1.Handle{Name: name, Incarnation: found.Info.GetIncarnation(), Epoch: found.Info.GetEpoch()}
	_, err = failover.Change(ctx, set, log, logv1.NewLogServiceClient, method, request(owner))
	return a.showSuccess(name, owner.Epoch, err)
}

func (a *app) logTruncate() *cobra.Command {
	return command("truncate NAME ADDRESS", "Drop the records up to and including an address", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			address, err := strconv.ParseInt(strings.TrimSpace(args[1]), 10, 64)
			if err != nil {
				return fmt.Errorf("%q is not an address; `log info` shows the first and the next", args[1])
			}
			return changeLogAsOwner(ctx, a, set, args[0], logv1.LogServiceClient.Truncate, func(owner *logv1.Handle) *logv1.TruncateRequest {
				return &logv1.TruncateRequest{Handle: owner, Address: address}
			})
		})
}

func (a *app) logDisable() *cobra.Command {
	return command("disable NAME", "Stop a log's writer, and refuse to open it until it is enabled", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			return changeLogAsOwner(ctx, a, set, args[0], logv1.LogServiceClient.Disable, func(owner *logv1.Handle) *logv1.DisableRequest {
				return &logv1.DisableRequest{Handle: owner}
			})
		})
}

func (a *app) logEnable() *cobra.Command {
	return command("enable NAME", "Let a disabled log be opened again", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			return a.showSuccess(args[0], 0, client.Enable(ctx, args[0]))
		})
}

func (a *app) logRemove() *cobra.Command {
	return command("rm NAME", "Delete a log, fencing its writer", a.dialLogs,
		func(ctx context.Context, client *tier1.Client, args []string) error {
			return a.showSuccess(args[0], 0, client.Delete(ctx, args[0]))
		})
}
