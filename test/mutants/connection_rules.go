package main

const (
	dedicatedServer = "internal/rpc/dedicated_server.go"
	dedicatedClient = "internal/rpc/dedicated_client.go"
	dedicatedStream = "internal/rpc/dedicated_stream.go"
	packetConn      = "internal/rpc/packetconn.go"
)

// connectionRules are the rules that make a dedicated connection as safe and as bounded as gRPC's own.
var connectionRules = []mutant{
	without("a dedicated call is admitted like any other", "internal/rpc TestDedicatedCallsAreAdmittedLikeOthers",
		dedicatedServer, "c.server.admit(ctx, name)", "ctx.Err()"),
	without("a dedicated call names its cluster and bookie", "internal/rpc TestDedicatedConnectionCarriesWhatGRPCWould",
		dedicatedServer, "grpcmetadata.MD(headers)", "grpcmetadata.MD{}"),
	without("a dedicated call passes the interceptors", "internal/rpc TestDedicatedConnectionCarriesWhatGRPCWould",
		dedicatedServer, "decode, c.server.interceptor.Unary)", "decode, nil)"),
	without("a stream ends when its client has gone", "ledger TestClosesDoNotPileUpEntriesForASlowBookie",
		dedicatedServer, "go c.server.liveness.ping(ctx, c.send)", ""),
	without("a stream's client shows that it is alive", "internal/rpc TestBothEndsOfAStreamPing",
		dedicatedStream, "go d.liveness.ping(ctx, conn.send)", ""),
	without("a stream ends when its client is silent", "internal/rpc TestStreamEndsWhenItsClientFreezes",
		dedicatedServer, "c.packets.closeOnSilence(c.server.liveness.silenceTimeout, c.close)", ""),
	without("a stream ends when its server is silent", "internal/rpc TestStreamEndsWhenItsServerFreezes",
		dedicatedStream, "conn.closeOnSilence(d.liveness.silenceTimeout, conn.close)", ""),
	without("a connection ends when its client takes no reply", "internal/rpc TestStreamEndsWhenItsClientFreezes",
		dedicatedServer, "c.packets.closeOnStall(s.liveness.silenceTimeout, c.close)", ""),
	without("a ping waits for the packet before it", "internal/rpc TestPingsDoNotCutIntoMessages",
		packetConn, "c.sending.Lock()\n\tdefer c.sending.Unlock()", ""),
	without("a finished read is no longer counted", "internal/rpc TestConnectionHoldsOnlyItsLatestRead",
		dedicatedServer, "c.metered.add(0, -int64(earlierCall))", "_ = earlierCall"),
	without("dedicated connections leave room for others", "internal/rpc TestCallsGoByGRPCPastTheLimitOfDedicatedConnections",
		"internal/rpc/server.go", "int64(connections)", "int64(connections+9)"),
	without("a frame that is being received is counted", "internal/rpc TestDedicatedConnectionsThatTieUpTooMuchAreClosed",
		dedicatedServer, "defer c.hold(size)()\n\treturn c.failOn(codec", "return c.failOn(codec"),
	without("a read is repeated if its idle connection was closed", "internal/rpc TestReadIsRepeatedIfItsIdleConnectionWasClosed",
		dedicatedClient, "isStatus {\n\t\t\treturn err", "isStatus || true {\n\t\t\treturn err"),
	without("reads have few connections", "internal/rpc TestCallsEndAtBothEndsWhicheverGivesUp",
		dedicatedClient, "d.busy < keptConns && ", ""),
	without("failing reads dial seldom", "internal/rpc TestFailingReadsDoNotEachCostAConnection",
		dedicatedClient, " && d.dials.Allow()", ""),
	without("a connection is kept only after the client has ended its stream", "internal/rpc TestConnectionIsNotKeptUnlessItsStreamEndsCleanly",
		dedicatedStream, "s.end(ended && s.sentAll.Load())", "s.end(ended)"),
	without("a connection is kept only after its stream has succeeded", "internal/rpc TestConnectionIsNotKeptUnlessItsStreamEndsCleanly",
		dedicatedStream, "s.end(ended && s.sentAll.Load())", "s.end(s.sentAll.Load())"),
	without("an ended stream sends nothing into the next", "internal/rpc TestBulkStreamsFollowEachOtherOnOneConnection",
		dedicatedStream, "if s.sentAll.Load() {", "if false {"),
	without("an ended stream reads nothing of the next", "internal/rpc TestBulkStreamsFollowEachOtherOnOneConnection",
		dedicatedStream, "if s.outcome != nil {", "if false {"),
	without("no request is received after its handler has returned", "internal/rpc TestGoroutineThatOutlivesItsHandlerGetsNoMessage",
		dedicatedServer, "if s.ctx.Err() != nil {", "if false {"),
	without("a write is not sent on a connection that is known to be dead", "internal/rpc TestStreamIsNotBegunOnAConnectionThatItsServerHasClosed",
		dedicatedStream, "conn != nil && isClosedByPeer(conn.socket)", "false"),
	without("a kept connection may be silent", "internal/rpc TestKeptConnectionMayBeSilentBetweenStreams",
		dedicatedServer, "c.packets.allowSilence()", ""),
	without("a receiver waits for no more than will come", "internal/rpc TestReceiverWaitsForMuchButNeverForMoreThanWillCome",
		packetConn, "mark = min(len(into), wakeBytes)", "mark = wakeBytes"),
	without("giving way does not starve bulk work", "internal/priority TestBusyProgramDoesNotStarveBulkWork",
		"internal/priority/priority.go", "y.allowance.Add(int64(stepAllowance)) <= 0", "false"),
	without("late appends do not starve bulk work", "internal/priority TestAppendsThatAreAlwaysLateLeaveBulkWorkMostOfTheTime",
		"internal/priority/late.go", "w.credit.TokensAt(now) <= 0", "false"),
	without("an append that never ends is given up", "internal/priority TestAppendThatNeverEndsStopsBulkWorkOnce",
		"internal/priority/late.go", "other.End()", ""),
}
