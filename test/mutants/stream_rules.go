package main

const (
	partitionSource = "stream/internal/partition/"
	replacedLeader  = "stream/internal/partition TestAReplacedLeaderAcknowledgesNothingAndTellsNoConsumerToStartOver"
	manyProducers   = "stream/internal/partition TestProducersAreRememberedAcrossTakeovers"
	sequences       = "stream/internal/partition TestSequencesAreJudgedAcrossTakeoversAndDeletion"
)

var streamRules = []mutant{
	without("kafka: a record is acknowledged only once it is durable", "stream TestAFullClusterRefusesRecordsAndServesThoseItHas",
		"stream/produce.go", "err = p.Await(ctx, offset+count-1)", "_ = count"),
	without("kafka: a batch matches its checksum", "stream TestBadBatchesAreRefusedAndLeaveNoTrace",
		"stream/internal/batch/batch.go", "castagnoli) != b.Checksum():", "castagnoli) != b.Checksum() && false:"),
	without("kafka: every change of leader raises the epoch", "stream/internal/view TestEveryChangeOfLeaderRaisesTheEpoch",
		"stream/internal/view/view.go", `if epoch = max(epoch, b.Since); b.Token != "" {`, `if epoch = b.Since; b.Token != "" {`),
	without("kafka: a replaced leader refuses no sequence", replacedLeader,
		partitionSource+"partition.go", "cmp.Or(p.Confirm(ctx), refusal)", "cmp.Or(refusal)"),
	without("kafka: a replaced leader calls no offset out of range", replacedLeader,
		partitionSource+"read.go", "p.Confirm(ctx); err != nil", "p.Err(); err != nil"),
	without("kafka: a new leader reads the batches after the checkpoint", "stream/internal/partition TestAPartitionFollowsItsModel",
		partitionSource+"recover.go", "p.durable.Position, info.Length, func", "info.Length, info.Length, func"),
	without("kafka: a checkpoint has the producers", sequences,
		partitionSource+"upkeep.go", "recordsOf(held)", "recordsOf(held[:0])"),
	without("kafka: a checkpoint names the frames of its other producers", manyProducers,
		partitionSource+"upkeep.go", ", EarlierProducers: named.stored", ""),
	without("kafka: a new leader's frames have the producers of the last checkpoint", manyProducers,
		partitionSource+"producer_frames.go", "if i >= len(records) {", "if i < 0 {"),
	without("kafka: a batch's records match its header", "stream TestBadBatchesAreRefusedAndLeaveNoTrace",
		"stream/produce.go", "err = b.CheckRecords(ctx)", "_ = b.CheckRecords(ctx)"),
	without("kafka: no batch overtakes its producer's first", "stream TestABatchDoesNotOvertakeItsProducersRefusedFirstOne",
		partitionSource+"partition.go", "sender == nil && followsAnother", "false"),
	without("kafka: a group with members keeps its offsets", "stream/internal/group TestAbandonedGroupsMakeRoomForLiveOnes",
		"stream/internal/group/eviction.go", " && !o.members.Has(name)", ""),
	without("kafka: a repeated sequence is a duplicate only with the same bytes", sequences,
		partitionSource+"producers.go", " && b.HadChecksum(uint32(earlier.checksum))", ""),
	without("kafka: a replaced coordinator tells no offsets", "stream TestCommitsTakeBoundedSpaceAndEndWithTheirTopic",
		"stream/internal/group/offsets.go", "o.journal.Confirm(ctx); err != nil", "o.journal.Confirm(ctx); false"),
	without("kafka: a body that may yet be stored is not used again", "stream TestABodyIsUsedAgainOnlyOnceAllOfItIsStored",
		"stream/produce.go", "if failure == nil {", "if true {"),
	without("kafka: a broker that cannot serve resets its connections", "stream TestABrokerThatCannotServeResetsItsConnections",
		"stream/hangup.go", "linger(conn, 0)", "linger(conn, -1)"),
}
