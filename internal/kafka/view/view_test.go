package view

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

func members(tokens ...string) (up []*recordsv1.Broker) {
	for i, token := range tokens {
		if token != "" {
			up = append(up, &recordsv1.Broker{Name: fmt.Sprint(i), Token: token})
		}
	}
	return up
}

func TestEveryChangeOfLeaderRaisesTheEpoch(t *testing.T) {
	for seed := range uint64(20) {
		random, v, tokens := rand.New(rand.NewPCG(seed, 0)), View{&recordsv1.BrokerView{}}, make([]string, 5)
		var leaders [24]string
		var epochs [24]int64
		for step := range 100 {
			tokens[random.IntN(len(tokens))] = []string{"", fmt.Sprint(step)}[random.IntN(2)]
			if next, changed := v.With(members(tokens...)); changed {
				v = next
			}
			for p := range leaders {
				if role := v.Role("t", int32(p)); len(role.Brokers) > 0 {
					require.True(t, role.Epoch > epochs[p] || role.Epoch == epochs[p] && role.Brokers[0].Token == leaders[p], "seed %d, step %d", seed, step)
					leaders[p], epochs[p] = role.Brokers[0].Token, role.Epoch
				}
			}
		}
	}
}

func TestPartitionsAreDealtEvenlyAndOnlyAFailedBrokersMove(t *testing.T) {
	all, _ := View{&recordsv1.BrokerView{}}.With(members("a", "b", "c"))
	fewer, _ := all.With(members("a", "", "c"))
	before, after := map[string]int{}, map[string]int{}
	for p := range int32(300) {
		was, is := all.Role("t", p), fewer.Role("t", p)
		before[was.Brokers[0].Token]++
		after[is.Brokers[0].Token]++
		require.Equal(t, was.Brokers[0].Token != "b", was.Epoch == is.Epoch)
	}
	require.Equal(t, map[string]int{"a": 100, "b": 100, "c": 100}, before)
	require.InDelta(t, 150, after["a"], 20)
}
