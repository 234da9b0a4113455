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

// ErrRestored ends a Store whose metadata a restore has replaced. All that its users remember of the metadata is void.
var ErrRestored = errors.New("the metadata has been restored since this client was made; start it again")

// ErrTooFewWitnesses means that a check has to wait for bookies.
var ErrTooFewWitnesses = errors.New("it cannot be told whether the metadata is up to date until more of the journal's bookies answer")

// recheckPause paces the checks while too few bookies answer.
const recheckPause = 250 * time.Millisecond

// Check returns nil if the metadata is known to be up to date. It compares it with the bookies if need be.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.Checked(ctx)
	return err
}

// AwaitHalt checks at each reconnection. It returns the reason once the Store has halted, or ctx has ended.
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

// watch also follows the cluster's record, whose deletion by hand comes with no reconnection.
func (s *Store) watch(ctx context.Context) (checked, changed <-chan struct{}, err error) {
	if checked, err = s.Checked(ctx); err != nil {
		return nil, nil, err
	}
	if changed, err = s.Watch(ctx, cluster.IdentityPath); err != nil {
		return nil, nil, err
	}
	_, err = s.reload(ctx)
	return checked, changed, err
}

// Checked is Check that returns a channel, which is closed when its verdict no longer holds. That is a watch, which
// the metadata store closes before it gives any answer over a new connection.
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

// compare asks enough bookies that one of them holds every acknowledged change.
func (s *Store) compare(ctx context.Context) error {
	for range overtakenAttempts {
		asked, err := s.reload(ctx)
		if err != nil {
			return err
		}
		descriptions, tooFew := s.askWitnesses(ctx, ensembleOf(asked.Journal))
		descriptions = append(descriptions, s.remembered()...)
		// Even too few answers can prove a rollback.
		state, _, err := CheckOrHalt(ctx, s.Store, s.config.ClusterID, descriptions...)
		if errors.Is(err, ErrHalted) {
			s.end(err)
		}
		switch {
		case err != nil:
			return err
		case state.Era != asked.Era || state.Journal.GetGeneration() != asked.Journal.GetGeneration():
			continue
		case tooFew != nil:
			return fmt.Errorf("%w: %w (%s); start them, or if they are gone for good, name them in `ledgerctl metadata restore --without`",
				metadata.ErrUnavailable, ErrTooFewWitnesses, tooFew.Error())
		}
		return nil
	}
	return errOvertaken
}

// remembered is what this server knows by itself of how far the metadata has come.
func (s *Store) remembered() []*Description {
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

// askWitnesses returns the ensemble's answers, with an error if they could miss an acknowledged change.
// A bookie that has lost its disk is no witness. But once all have answered, waiting can bring nothing more.
func (s *Store) askWitnesses(ctx context.Context, bookies ensemble) (descriptions []*Description, _ error) {
	answered := map[string]*Description{}
	var failures error
	for answer, err := range askEach(ctx, s, idsOf(bookies.all()), describeTimeout, s.config.Bookies.Describe) {
		if err != nil {
			failures = protocol.Blame(failures, answer.from, err)
			continue
		}
		descriptions, answered[answer.from] = append(descriptions, answer.value), answer.value
		if bookies.isCoveredBy(answered) {
			return descriptions, nil
		}
	}
	return descriptions, failures
}

// reload reads the cluster's record, and halts the Store if that is no longer the one it has worked with.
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

// halt is for a rollback that shows between checks.
func (s *Store) halt(ctx context.Context, sign string) error {
	found := &HaltError{"the metadata has gone back in time, or was changed by hand: " + sign}
	if state, err := s.reload(ctx); err == nil {
		// If this fails, the next server to commit finds the same.
		_ = state.Halt(ctx, s.Store, found.Reason)
	}
	s.end(found)
	return context.Cause(s.ctx)
}
