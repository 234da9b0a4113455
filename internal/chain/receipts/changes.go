package receipts

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// rememberedChanges is how many changes may pass before a retry is taken for a new call.
const rememberedChanges = 64

// Change is a seal, truncation or other change to a segment's head.
type Change struct {
	Token []byte
	// Request spells out what is asked, so that a token that is used again for something else is no repeat.
	Request string
}

// digest has the token's part in its high half, and the request's in its low half.
func (c Change) digest() uint64 {
	return xxhash.Sum64(c.Token)<<32 | uint64(uint32(xxhash.Sum64String(c.Request)))
}

// Check returns New, Duplicate or Reused. A token that was stored without a digest is taken at its word.
func (c Change) Check(head *recordsv1.SegmentHead) Match {
	if !slices.ContainsFunc(head.ChangeTokens, func(made []byte) bool { return bytes.Equal(made, c.Token) }) {
		return New
	}
	digest := c.digest()
	hasToken := func(made uint64) bool { return made>>32 == digest>>32 }
	if slices.ContainsFunc(head.ChangeDigests, hasToken) && !slices.Contains(head.ChangeDigests, digest) {
		return Reused
	}
	return Duplicate
}

// AddTo has a head remember the change.
func (c Change) AddTo(head *recordsv1.SegmentHead) {
	head.ChangeTokens = append(head.ChangeTokens[max(0, len(head.ChangeTokens)+1-rememberedChanges):], c.Token)
	head.ChangeDigests = append(head.ChangeDigests[max(0, len(head.ChangeDigests)+1-rememberedChanges):], c.digest())
}
