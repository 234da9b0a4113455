package tier1_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
)

var modelSeeds = flag.Int("model-seeds", 2, "how many seeds the model test runs")

// Takeovers, truncations and reads wait for the records in flight. Restarts do not.
func TestRandomOperationsMatchASliceOfRecords(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint("Seed", seed), func(t *testing.T) {
			f, random := start(t), rand.New(rand.NewPCG(seed, 1))
			log := f.open(0, tier1.OpenOptions{RolloverBytes: 1 << (8 + random.IntN(10))})
			var records []string
			var truncated int64
			for range 200 {
				client, choice := random.IntN(3), random.IntN(100)
				if t.Log(choice, client); choice >= 60 {
					f.NoError(log.Flush(f.ctx))
				}
				switch {
				case choice < 55:
					for range 1 + random.IntN(8) {
						record, want := harness.RandomBytes(byte(len(records)), random.IntN(1+1<<random.IntN(15))), int64(len(records)+1)
						records = append(records, string(record))
						f.NoError(log.AppendAsync(f.ctx, record, func(address int64, err error) { assert.Equal(t, want, address, err) }))
					}
				case choice < 60:
					if choice == 55 {
						f.Nodes[client].Drain()
					}
					f.Nodes[client].Stop()
					f.Nodes[client].Start()
				case choice < 75:
					f.holds(client, truncated+1, records[truncated:]...)
				case choice < 85:
					address := random.Int64N(int64(len(records)) + 1)
					f.NoError(log.Truncate(f.ctx, address))
					truncated = max(truncated, address)
				case choice < 95:
					old := log
					log = f.open(client, tier1.OpenOptions{})
					f.Equal(old.Epoch()+1, log.Epoch())
					f.failure(f.appendErr(old, "late"), tier1.ErrNotOwner)
				default:
					f.NoError(f.Nodes[client].Tidy())
				}
			}
			f.NoError(log.Close(f.ctx))
			f.holds(1, truncated+1, records[truncated:]...)
			f.Audit()
		})
	}
}
