package failover

import (
	"cmp"
	"iter"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Pages yields the items of a listing, for which fetch gets the page that
// follows a name. It ends at the first error.
func Pages[Message, Item any](prefix, after failure.Subject, convert func(Message) Item,
	fetch func(after string) (page []Message, next string, err error),
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		err := cmp.Or(prefix.ValidateBound(), after.ValidateBound())
		for next, more := after.Name, true; more && err == nil; more = next != "" {
			var page []Message
			page, next, err = fetch(next)
			for _, message := range page {
				if !yield(convert(message), nil) {
					return
				}
			}
		}
		if err != nil {
			yield(*new(Item), Failure(prefix, err))
		}
	}
}
