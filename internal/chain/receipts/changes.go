package receipts

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// rememberedChanges is how many changes a head remembers. The retry of an older one is taken for a new call.
const rememberedChanges = 64

// Change is a seal, truncation or other change to a segment's head.
type Change struct {
	Token []byte
	// Request describes what is asked for. It tells a retry from a different change that reuses the token.
	Request string
}

// digest has a hash of the token in its high 32 bits, and a hash of the request in the low 32.
func (c Change) digest() uint64 {
	return xxh3.Hash(c.Token)<<32 | uint64(uint32(xxh3.HashString(c.Request)))
}

// Check returns New, Duplicate or Reused. Older servers stored tokens without
// digests. A change with such a token counts as a Duplicate, whatever it asks for.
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

// AddTo makes a head remember the change, and forget its oldest if it is full.
func (c Change) AddTo(head *recordsv1.SegmentHead) {
	head.ChangeTokens = append(head.ChangeTokens[max(0, len(head.ChangeTokens)+1-rememberedChanges):], c.Token)
	head.ChangeDigests = append(head.ChangeDigests[max(0, len(head.ChangeDigests)+1-rememberedChanges):], c.digest())
}
