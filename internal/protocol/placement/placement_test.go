package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/fencing"
)

func TestFillLeavesNoSpareThatWouldSpreadBetter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		size := 1 + random.IntN(7)
		layout := NewLayout(fencing.Quorum{Ensemble: size, Write: 1 + random.IntN(size), Ack: 1})
		racks := make([]string, size+random.IntN(6))
		for i := range racks {
			racks[i] = fmt.Sprint(random.IntN(4))
		}
		chosen := layout.Fill(layout.Slots(), racks)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(chosen))), size)
		for position, i := range chosen {
			layout.Racks[position] = racks[i]
		}
		for spare, rack := range racks {
			for position := range size {
				require.False(t, !slices.Contains(chosen, spare) && layout.Improves(position, rack), "%v of %v", layout, racks)
			}
		}
	}
}

func TestFill(t *testing.T) {
	for _, test := range []struct {
		quorum, ensemble, candidates string
		want                         []int
	}{
		{"3/3/2", "...", "aaabbc", []int{0, 3, 5}},
		{"3/3/2", "...", "aaaa", []int{0, 1, 2}},
		{"4/2/2", "....", "aabb", []int{0, 2, 1, 3}},
		{"3/3/2", "a.c", "acb", []int{2}},
		{"3/3/2", "a..", "a", []int{0}},
	} {
		quorum, err := fencing.ParseQuorum(test.quorum)
		require.NoError(t, err)
		layout := Layout{quorum, strings.Split(test.ensemble, "")}
		vacant := slices.DeleteFunc(layout.Slots(), func(i int) bool { return layout.Racks[i] != "." })
		require.Equal(t, test.want, layout.Fill(vacant, strings.Split(test.candidates, "")), test)
	}
}

func TestShuffleWeighsFreeSpaceUpToACap(t *testing.T) {
	random, firsts := rand.New(rand.NewPCG(1, 1)), map[uint64]int{}
	for range 10_000 {
		free := []uint64{1e9, 2e9, 4e9, 1e12, 0}
		Shuffle(free, func(bytes uint64) uint64 { return bytes }, func(uint64) float64 { return random.Float64() })
		firsts[free[0]]++
	}
	require.InEpsilonSlice(t, []int{10_000 / 13, 20_000 / 13, 40_000 / 13, 60_000 / 13}, []int{firsts[1e9], firsts[2e9], firsts[4e9], firsts[1e12]}, 0.1)
	require.Zero(t, firsts[0])
}
