package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// checkTimeout limits the work that checkup.step runs. It does not cover the calls for the list of bookies and
// the cluster's status, which are made before their steps.
const checkTimeout = time.Minute

type stepJSON struct {
	Step string `json:"step"`
	// Result is ok, warning, skipped or failed.
	Result string `json:"result"`
	Detail string `json:"detail,omitempty"`
	Advice string `json:"advice,omitempty"`
}

// checkup is one run of `cluster check`, with the results of its steps so far.
type checkup struct {
	*app
	// name is the random name of the segment and of the log that the check writes.
	name   string
	steps  []stepJSON
	failed bool
}

func (a *app) clusterCheck() *cobra.Command {
	var prefix string
	cmd := &cobra.Command{
		Use: "check", Short: "Write, read and take over a segment and a log, and explain what is wrong", Args: argumentsOf("check"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c := &checkup{app: a, name: prefix + rand.Text()}
			if c.checkCluster(cmd.Context()) {
				c.checkSegment(cmd.Context())
				c.checkLog(cmd.Context())
			}
			return c.report()
		},
	}
	cmd.Flags().StringVar(&prefix, "prefix", "daybook-check/", "how the `names` of the segment and the log start; both are removed afterwards")
	return cmd
}

// report prints the steps, and returns an error if one has failed. The table gives each piece of advice only
// once.
func (c *checkup) report() error {
	var rows []row
	advised := map[string]bool{}
	for _, step := range c.steps {
		rows = append(rows, row{step.Result, step.Step, step.Detail})
		if step.Advice != "" && !advised[step.Advice] {
			rows = append(rows, row{"", "", step.Advice})
			advised[step.Advice] = true
		}
	}
	err := c.show(struct {
		OK    bool       `json:"ok"`
		Steps []stepJSON `json:"steps"`
	}{!c.failed, c.steps}, rows...)
	if err == nil && c.failed {
		err = errors.New("the check has failed")
	}
	return err
}

// step runs do, records the result under name, and reports whether do succeeded.
func (c *checkup) step(ctx context.Context, name string, do func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	began := time.Now()
	err := do(ctx)
	step := stepJSON{Step: name, Result: "ok", Detail: time.Since(began).Round(100 * time.Microsecond).String()}
	if err != nil {
		c.failed = true
		step.Result = "failed"
		step.Detail = err.Error()
		step.Advice = adviceFor(err)
		// Leave the random name of the segment or log out of the message.
		if typed, ok := errors.AsType[*failure.Error](err); ok {
			step.Detail = (&failure.Error{Kind: typed.Kind, Detail: typed.Detail}).Error()
		}
	}
	c.steps = append(c.steps, step)
	return err == nil
}

func adviceFor(err error) string {
	switch {
	case errors.Is(err, failure.ErrUnauthenticated):
		return "The server does not know you. Give --token-file, or --tls-cert and --tls-key."
	case errors.Is(err, failure.ErrPermissionDenied):
		return "You lack a right. Give --prefix with names that you may write, or use another identity."
	case errors.Is(err, failure.ErrStorageFull):
		return "Too many bookies are full or read-only. Delete or truncate data, or add bookies; `ledgerctl bookie ls` shows which."
	case errors.Is(err, failure.ErrTooFewBookies):
		return "Too few bookies run to keep the copies. Start those that are down, or add some."
	// This refusal has no type that survives gRPC, so it is recognised by its text.
	case strings.Contains(err.Error(), "ledgerctl metadata restore"):
		return "The servers cannot rely on the metadata. Do as they say; docs/backup.md has the steps."
	case errors.Is(err, failover.ErrUnavailable):
		return "No server answers. Check --server, that the servers run, and --tls-ca if they use TLS."
	case errors.Is(err, failure.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return "The server cannot do its work now. Check that it reaches ZooKeeper and the bookies, and read its log."
	}
	return ""
}

// checkCluster checks the bookies and the cluster's status. It reports whether the other checks are worth
// running: a server answers, and it either lists the bookies or only denies the right to do so.
func (c *checkup) checkCluster(ctx context.Context) bool {
	var set *failover.Set
	reached := c.step(ctx, "reach a server", func(ctx context.Context) (err error) {
		set, err = c.dialAdmin(ctx)
		return err
	})
	if !reached {
		return false
	}
	defer set.Close()

	response, err := failover.Call(ctx, set, adminv1.NewAdminServiceClient, adminv1.AdminServiceClient.ListBookies,
		&adminv1.ListBookiesRequest{})
	err = failover.TypedError(failure.Subject{}, err)
	if errors.Is(err, failure.ErrPermissionDenied) {
		c.steps = append(c.steps, stepJSON{Step: "ask the bookies", Result: "skipped", Detail: "it needs the right `monitor`"})
		return true
	}
	if !c.step(ctx, "ask the bookies", func(context.Context) error { return err }) {
		return false
	}
	c.steps[len(c.steps)-1].Detail = fmt.Sprint("there are ", len(response.Bookies))
	for _, bookie := range response.Bookies {
		if warning, found := bookieWarnings[bookie.State]; found {
			c.steps = append(c.steps, stepJSON{"bookie " + bookie.Id, "warning", warning.detail, warning.advice})
		}
	}

	status, err := callAdmin(ctx, set, adminv1.AdminServiceClient.ClusterStatus, &adminv1.ClusterStatusRequest{})
	if c.step(ctx, "count copies", func(context.Context) error { return err }) {
		isDown := func(b *adminv1.Bookie) bool { return b.State == adminv1.BookieState_BOOKIE_STATE_DOWN }
		c.reportCopies(&c.steps[len(c.steps)-1], status, slices.ContainsFunc(response.Bookies, isDown))
		c.reportChains(status)
		c.reportJournal(status)
		c.reportRisks(status)
	}
	return true
}

// bookieWarnings has the states of a bookie that the check warns of.
var bookieWarnings = map[adminv1.BookieState]struct{ detail, advice string }{
	adminv1.BookieState_BOOKIE_STATE_DOWN: {
		"it does not answer", "Start it. If it runs, check its address and certificate; if it is lost, decommission it.",
	},
	adminv1.BookieState_BOOKIE_STATE_READ_ONLY: {
		"it takes no writes", "Its disk is full or has failed, or it was made read-only; its log says which.",
	},
	adminv1.BookieState_BOOKIE_STATE_TIER1_ONLY: {
		"its disk is nearly full", "It takes only logs. Delete or truncate data, or add bookies.",
	},
}

// reportCopies fills in the step that counts copies, and adds a warning if a restore awaits confirmation.
func (c *checkup) reportCopies(step *stepJSON, status *adminv1.ClusterStatusResponse, anyDown bool) {
	step.Detail = fmt.Sprintf("%d of %d ledgers lack a copy", status.UnderReplicated, status.Ledgers)
	if status.Unrecoverable > 0 {
		c.failed = true
		step.Result = "failed"
		step.Detail = fmt.Sprintf("%d of %d ledgers cannot be read whole", status.Unrecoverable, status.Ledgers)
		step.Advice = adviceToList
		if anyDown {
			step.Advice = adviceToStart
		}
	} else if status.UnderReplicated > 0 {
		step.Result = "warning"
		step.Advice = "Repair makes them again if it has a bookie to put them on. Stop no other bookie meanwhile."
	}
	if status.RestoreUnconfirmed {
		c.steps = append(c.steps, stepJSON{
			"free space", "warning", "a restore is not confirmed", "Check its data, and run `ledgerctl metadata confirm`.",
		})
	}
}

const adviceToList = "Run `ledgerctl cluster damage`, which lists what cannot be read and says what to do."

func (c *checkup) reportChains(status *adminv1.ClusterStatusResponse) {
	step := stepJSON{Step: "follow the chains", Result: "ok", Detail: "no segment or log is damaged"}
	if status.DamagedSegments+status.DamagedLogs > 0 {
		c.failed = true
		step.Result = "failed"
		step.Advice = adviceToList
		step.Detail = fmt.Sprintf("%d of the segments and %d of the logs cannot be read whole", status.DamagedSegments, status.DamagedLogs)
	}
	c.steps = append(c.steps, step)
	if status.UndecodableRecords > 0 {
		c.steps = append(c.steps, stepJSON{
			"decode the records", "warning", fmt.Sprint(status.UndecodableRecords, " cannot be decoded"), adviceToList,
		})
	}
}

func (c *checkup) reportJournal(status *adminv1.ClusterStatusResponse) {
	step := stepJSON{Step: "find the journal", Result: "ok", Detail: journalText(status)}
	if len(status.FormatHeldBy) > 0 && len(status.JournalBookies) == 0 {
		step.Result = "warning"
		step.Detail = "there is none at format " + formatText(status)
		step.Advice = "Upgrade those bookies, and start them without --max-format. Until then only a backup can replace lost metadata."
	} else if !status.JournalComplete {
		step.Result = "warning"
		step.Advice = "It is copied again once its bookies are up or replaced. Stop no other bookie meanwhile."
	}
	c.steps = append(c.steps, step)
}

// reportRisks warns of conditions that do no harm now, but would make the next failure worse.
func (c *checkup) reportRisks(status *adminv1.ClusterStatusResponse) {
	if status.RepairOff {
		c.steps = append(c.steps, stepJSON{
			"repair", "warning", "it is off, so lost copies are not made again", "Run `ledgerctl config unset repair`.",
		})
	}
	for _, rack := range status.RacksWithAckQuorum {
		c.steps = append(c.steps, stepJSON{
			"rack " + rack, "warning",
			"it can hold an ack quorum, so its loss can take acknowledged writes and leave open ledgers unrecoverable",
			"Spread each pool's bookies over as many racks as a write has copies.",
		})
	}
}

var (
	checkData     = []byte("Daybook checks itself")
	errWrongBytes = errors.New("it returned other bytes than were written")
)

// expectFenced checks the result of a write by the old owner after a takeover. It returns nil only if the
// write was refused for that reason.
func expectFenced(err error) error {
	if err == nil {
		return errors.New("the old owner could still write")
	}
	if errors.Is(err, failure.ErrNotOwner) {
		return nil
	}
	return err
}

// checkSegment writes a segment, takes it over, reads it and removes it.
func (c *checkup) checkSegment(ctx context.Context) {
	var client *tier2.Client
	var first, owner tier2.Handle
	written := c.step(ctx, "write a segment", func(ctx context.Context) (err error) {
		client, err = c.dialStorage(ctx)
		if err != nil {
			return err
		}
		first, err = client.Create(ctx, c.name, tier2.CreateOptions{})
		if err != nil {
			return err
		}
		owner = first
		return client.Write(ctx, first, 0, checkData)
	})
	if client == nil {
		return
	}
	defer client.Close()
	if written {
		c.step(ctx, "take it over", func(ctx context.Context) error {
			second, err := client.OpenWrite(ctx, c.name, tier2.NextEpoch)
			if err != nil {
				return err
			}
			owner = second
			_, err = client.Append(ctx, first, checkData)
			return expectFenced(err)
		})
		c.step(ctx, "read it", func(ctx context.Context) error {
			data, err := io.ReadAll(client.NewReader(ctx, owner))
			if err == nil && !bytes.Equal(data, checkData) {
				err = errWrongBytes
			}
			return err
		})
	}
	if owner.Name != "" {
		c.step(context.WithoutCancel(ctx), "remove it", func(ctx context.Context) error { return client.Delete(ctx, owner) })
	}
}

// checkLog writes a log, takes it over, reads it and removes it.
func (c *checkup) checkLog(ctx context.Context) {
	var client *tier1.Client
	var first *tier1.Log
	written := c.step(ctx, "write a log", func(ctx context.Context) (err error) {
		client, err = c.dialLogs(ctx)
		if err != nil {
			return err
		}
		first, err = client.Open(ctx, c.name, tier1.OpenOptions{})
		if err != nil {
			return err
		}
		_, err = first.Append(ctx, checkData)
		return err
	})
	if client == nil {
		return
	}
	defer client.Close()
	if written {
		c.step(ctx, "take it over", func(ctx context.Context) error {
			second, err := client.Open(ctx, c.name, tier1.OpenOptions{MustExist: true})
			if err != nil {
				return err
			}
			_, err = first.Append(ctx, checkData)
			closeErr := second.Close(ctx)
			return errors.Join(expectFenced(err), closeErr)
		})
		c.step(ctx, "read it", func(ctx context.Context) error {
			var data []byte
			for record, err := range client.Read(ctx, c.name, 0) {
				if err != nil {
					return err
				}
				data = append(data, record.Data...)
			}
			if !bytes.Equal(data, checkData) {
				return errWrongBytes
			}
			return nil
		})
	}
	if first != nil {
		c.step(context.WithoutCancel(ctx), "remove it", func(ctx context.Context) error {
			_ = first.Close(ctx) // its error is the expected fencing, or was reported by an earlier step
			return client.Delete(ctx, c.name)
		})
	}
}
