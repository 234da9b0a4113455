package e2e

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/test/harness"
)

// useTopic stores count records in a topic, and has a group commit the first.
func useTopic(t *testing.T, broker, topic, group string, count int) {
	ctx, client := harness.Context(t), harness.KafkaClient(t, []string{broker}, kgo.AllowAutoTopicCreation())
	defer client.Close()
	for n := range count {
		require.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: fmt.Append(nil, n)}).FirstErr())
	}
	require.NoError(t, kadm.NewClient(client).CommitAllOffsets(ctx, group, kadm.Offsets{topic: {0: {At: 1}}}))
}

func TestOperatorsSeeTopicsLeadersAndLag(t *testing.T) {
	const group = "<b>\"\x1b[2J\n"
	broker, http := harness.Address(t), harness.Address(t)
	_, ctl := standalone(t, "--kafka", broker, "--http", http)
	useTopic(t, broker, "orders", group, 4)
	require.Regexp(t, `orders +1 +4\n`, run(ctl, "topic ls"))
	require.Regexp(t, `0 +1 +`+broker+` +1 +0 +4\n`, run(ctl, "topic info orders"))
	require.Regexp(t, `<b>"\\x1b\[2J\\n +Empty +0 +3\n`, run(ctl, "group ls"))
	require.Contains(t, ctl.Run("", "group", "info", group, "--json"), `"lag": 3`)
	require.Contains(t, ctl.Fail("", "topic", "info", "none"), "no such topic")
	_, scrape := httpGet(t, "http://"+http+"/metrics")
	for _, line := range []string{`leaders{broker="1"} 1`, `topic_records{topic="orders"} 4`, "group_lag_records{group=\"<b>\\\"\x1b[2J\\n\"} 3", "worst_lag_records 3"} {
		require.Contains(t, scrape, "\ndaybook_kafka_"+line+"\n")
	}
	_, page := httpGet(t, "http://"+http+"/")
	require.Contains(t, page, "orders<td>1<td>4<td>1 on broker 1")
	require.Contains(t, page, `&lt;b&gt;&#34;\x1b[2J\n<td>Empty<td>0<td>3`)
}

func TestBadKafkaRequestsAreRefusedInBoundedMemory(t *testing.T) {
	broker := harness.Address(t)
	server, _ := standalone(t, "--kafka", broker)
	frame := func(size int, key kmsg.Key, version int16, body ...byte) []byte {
		head := binary.BigEndian.AppendUint32(nil, uint32(size))
		return append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(head, uint16(key)), uint16(version)), body...)
	}
	// Each topic of this takes six bytes, and many times that once decoded.
	topics := make([]byte, 90<<20)
	binary.BigEndian.PutUint32(topics[14:], uint32(len(topics)/6-3))
	names := make([]byte, 1_000_000)
	binary.BigEndian.PutUint32(names[6:], uint32(len(names)-14)/2)
	var senders sync.WaitGroup
	for name, request := range map[string][]byte{
		"2 GiB":           frame(1<<31-1, kmsg.Produce, 8),
		"negative size":   frame(-1, kmsg.Produce, 8),
		"large Metadata":  frame(50<<20, kmsg.Metadata, 1),
		"unknown kind":    frame(100, 999, 0),
		"unknown version": frame(100, kmsg.Fetch, 99),
		"endless array":   frame(14, kmsg.Metadata, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff),
		"many topics":     frame(4+len(topics), kmsg.Produce, 8, topics...),
		"many names":      frame(len(names)+4, kmsg.DeleteTopics, 1, names...),
		"HTTP":            []byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		for range 6 {
			senders.Go(func() {
				conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker)
				if !assert.NoError(t, err) {
					return
				}
				defer func() { _ = conn.Close() }()
				_ = conn.SetDeadline(time.Now().Add(harness.Patience))
				_, _ = conn.Write(request)
				answer, err := io.ReadAll(conn)
				assert.Empty(t, answer, name)
				assert.NotContains(t, fmt.Sprint(err), "timeout", name)
			})
		}
	}
	senders.Wait()
	useTopic(t, broker, "t", "g", 1)
	require.Less(t, server.PeakResident(), int64(450<<20))
	require.Contains(t, server.Output(), "a malformed request")
}

func TestTopicsAndCommitsOutliveAWipedZooKeeper(t *testing.T) {
	t.Parallel()
	broker, file := harness.Address(t), filepath.Join(t.TempDir(), "backup")
	c := harness.StartCluster(t, 2, "--session-timeout", "4s")
	url := c.ZooKeeper.URL("daybook")
	front := harness.NewBookie(t, "serve", "--metadata", url, "--session-timeout", "4s", "--kafka", broker)
	harness.StartBookies(t, front)
	// A restart puts the partitions' epochs ahead of those that a new cluster begins with.
	front.Kill()
	harness.StartBookies(t, front)
	ctl := front.Ledgerctl(t)
	useTopic(t, broker, "early", "g", 2)
	run(ctl, "metadata backup "+file)
	useTopic(t, broker, "early", "g", 1)
	useTopic(t, broker, "late", "h", 5)
	c.ZooKeeper.Wipe(t)
	for _, server := range append(c.Bookies, front) {
		server.AwaitOutput(t, "metadata is gone")
	}
	restore := harness.Start(t, ctl.Command("metadata", "restore", file, "--metadata", url, "--settle", "0"))
	require.NoError(t, restore.Wait(), restore.Output())
	harness.Await(t, "the groups have their lag", func() bool {
		groups, _, _ := ctl.Try(nil, "group", "ls")
		return strings.Join(strings.Fields(groups), " ") == "NAME STATE MEMBERS LAG g Empty 0 2 h Empty 0 4"
	})
	useTopic(t, broker, "late", "h", 1)
	require.Regexp(t, `early +1 +3\nlate +1 +6\n`, run(ctl, "topic ls"))
}

func TestBadKafkaFlagsAreRefused(t *testing.T) {
	for want, flags := range map[string][]string{
		"--kafka \"0.0.0.0:0\" is open to other hosts": {"--kafka", "0.0.0.0:0"},
		"--kafka: address 9092: missing port":          {"--kafka", "9092"},
		"--kafka-advertise \"h\" is not of the form":   {"--kafka", "127.0.0.1:0", "--kafka-advertise", "h"},
		"--kafka-advertise needs --kafka":              {"--kafka-advertise", "h:1"},
		"--kafka-auto-create is -1":                    {"--kafka-auto-create", "-1"},
	} {
		require.Contains(t, refusal(t, harness.NewBookie(t, "standalone", flags...).Args...), want)
	}
}

func TestLagCountsPartitionsWithoutACommit(t *testing.T) {
	broker := harness.Address(t)
	_, ctl := standalone(t, "--kafka", broker, "--kafka-auto-create", "2")
	ctx := harness.Context(t)
	client := harness.KafkaClient(t, []string{broker}, kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, partition := range []int32{0, 1, 1, 1} {
		require.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Partition: partition}).FirstErr())
	}
	require.NoError(t, kadm.NewClient(client).CommitAllOffsets(ctx, "half", kadm.Offsets{"t": {0: {At: 1}}}))
	member := harness.KafkaClient(t, []string{broker}, kgo.ConsumerGroup("new"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	require.NoError(t, member.PollFetches(ctx).Err())
	require.Regexp(t, `half +Empty +0 +3\nnew +Stable +1 +4\n`, run(ctl, "group ls"))
	require.Regexp(t, `t +0 +1 +0\nt +1 +none +3\n`, run(ctl, "group info half"))
}
