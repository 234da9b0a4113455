package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// ErrRestored means that a restore has replaced the metadata since the Store was made. The Store is unusable
// from then on, and its users must discard whatever they have cached from the metadata.
var ErrRestored = errors.New("the metadata has been restored since this client was made; start it again")

// ErrTooFewAnswers means that too few of the journal's bookies have answered to rule out a rollback.
var ErrTooFewAnswers = errors.New("it cannot be told whether the metadata is up to date until more of the journal's bookies answer")

// recheckPause is how long AwaitHalt waits after a check that has failed, as when too few bookies answer.
const recheckPause = 250 * time.Millisecond

// Check returns nil if the metadata has not been rolled back. It compares the metadata with the bookies'
// journal, unless an earlier check on the same connection still holds.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.Checked(ctx)
	return err
}

// AwaitHalt checks for a rollback at each reconnection and at each change of the cluster's record. It blocks
// until the Store has halted or is closed, or ctx has ended, and returns the reason.
func (s *Store) AwaitHalt(ctx context.Context) error {
	for s.ctx.Err() == nil && ctx.Err() == nil {
		checked, changed, err := s.watch(ctx)
		if err != nil {
			_ = background.Pause(ctx, recheckPause)
			continue
		}
		select {
		case <-checked:
		case <-changed:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return context.Cause(s.ctx)
}

// watch checks for a rollback, and returns two channels: checked is closed when that check expires, and changed
// is closed when the cluster's record changes. The record is watched because deleting the metadata by hand
// causes no reconnection.
func (s *Store) watch(ctx context.Context) (checked, changed <-chan struct{}, err error) {
	checked, err = s.Checked(ctx)
	if err != nil {
		return nil, nil, err
	}
	changed, err = s.Watch(ctx, cluster.RecordPath)
	if err != nil {
		return nil, nil, err
	}
	_, err = s.reload(ctx)
	return checked, changed, err
}

// Checked does what Check does, and also returns a channel that is closed when the check expires. The channel
// is a watch on HaltPath. The metadata store closes every watch before it gives any answer over a new
// connection, so if the channel is still open after a read, that read came from the checked metadata.
func (s *Store) Checked(ctx context.Context) (<-chan struct{}, error) {
	holds := func() bool {
		checked := s.checked.Load()
		return checked != nil && !isClosed(*checked)
	}
	var err error
	if s.ctx.Err() == nil && !holds() {
		err = s.checking.do(ctx, func() error {
			if holds() {
				return nil
			}
			checked, err := s.Watch(ctx, HaltPath)
			if err == nil {
				err = s.compare(ctx)
			}
			if err == nil {
				s.checked.Store(&checked)
			}
			return err
		})
	}
	if s.ctx.Err() != nil {
		err = context.Cause(s.ctx)
	}
	if err != nil {
		return nil, err
	}
	return *s.checked.Load(), nil
}

// compare checks the metadata against the journal's ensemble, and halts the cluster if the metadata is
// behind. It succeeds only after hearing from so many bookies that each acknowledged change is on at least
// one of them, or from all.
func (s *Store) compare(ctx context.Context) error {
	for range stateAttempts {
		asked, err := s.reload(ctx)
		if err != nil {
			return err
		}
		descriptions, tooFew := s.askEnsemble(ctx, ensembleOf(asked.Journal))
		descriptions = append(descriptions, s.localDescriptions()...)
		// Even too few answers can prove a rollback.
		state, _, err := CheckOrHalt(ctx, s.Store, s.config.ClusterID, descriptions...)
		if errors.Is(err, ErrHalted) {
			s.end(err)
		}
		switch {
		case err != nil:
			return err
		case state.Era != asked.Era || state.Journal.GetGeneration() != asked.Journal.GetGeneration():
			// A new generation has begun meanwhile, and may have other bookies.
			continue
		case tooFew != nil:
			return fmt.Errorf("%w: %w (%s); start them, or if they are gone for good, name them in `ledgerctl metadata restore --without`",
				metadata.ErrUnavailable, ErrTooFewAnswers, tooFew.Error())
		}
		return nil
	}
	return errStateKeepsChanging
}

// localDescriptions returns what this process knows of the journal without asking anyone: the latest marker
// that this Store has seen, and the description of the process's own bookie.
func (s *Store) localDescriptions() []*Description {
	s.mu.Lock()
	descriptions := []*Description{{Era: s.config.Era, Latest: s.seen.Record(), Token: s.seen.token}}
	s.mu.Unlock()
	if s.config.Own != nil {
		descriptions = append(descriptions, s.config.Own())
	}
	return descriptions
}

func (s *Store) noteSeen(m marker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen.Before(m.Position) {
		s.seen = m
	}
}

// askEnsemble collects descriptions from the ensemble until they cover it (see isCoveredBy). If they never
// do, it also returns the errors of the bookies that did not answer. A bookie that has lost its disk does not
// count towards coverage. Yet if every bookie has answered there is no error, since waiting could reveal
// nothing more.
func (s *Store) askEnsemble(ctx context.Context, bookies ensemble) ([]*Description, error) {
	var descriptions []*Description
	answered := map[string]*Description{}
	var failures error
	for answer, err := range askEach(ctx, s, idsOf(bookies.all()), describeTimeout, s.config.Bookies.Describe) {
		if err != nil {
			failures = protocol.AddCause(failures, answer.from, err)
			continue
		}
		descriptions = append(descriptions, answer.value)
		answered[answer.from] = answer.value
		if bookies.isCoveredBy(answered) {
			return descriptions, nil
		}
	}
	return descriptions, failures
}

// reload reads the cluster's record into s.state. It halts the Store if the record is gone, belongs to
// another cluster, or is from a later restore.
func (s *Store) reload(ctx context.Context) (State, error) {
	state, err := ReadState(ctx, s.Store, s.config.ClusterID)
	if err == nil && state.Era > s.config.Era {
		err = fmt.Errorf("%w: %w", metadata.ErrUnavailable, ErrRestored)
	}
	if errors.Is(err, ErrHalted) || errors.Is(err, ErrRestored) {
		s.end(err)
	}
	if err == nil {
		s.state.Store(&state)
	}
	return state, err
}

// halt stops this Store, and tries to halt the whole cluster, when storing on the bookies reveals a rollback
// that no check has caught. sign describes the evidence. It returns the error with which the Store has
// stopped.
func (s *Store) halt(ctx context.Context, sign string) error {
	found := &HaltError{"the metadata has gone back in time, or was changed by hand: " + sign}
	if state, err := s.reload(ctx); err == nil {
		// If this fails, the next server to commit finds the same rollback and halts the cluster.
		_ = state.haltCluster(ctx, s.Store, found.Reason)
	}
	s.end(found)
	return context.Cause(s.ctx)
}
