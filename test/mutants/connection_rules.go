package main

const (
	dedicatedServer = "internal/rpc/dedicated_server.go"
	dedicatedClient = "internal/rpc/dedicated_client.go"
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
		dedicatedClient, "go c.liveness.ping(ctx, conn.send)", ""),
	without("a stream ends when its client is silent", "internal/rpc TestStreamEndsWhenItsClientFreezes",
		dedicatedServer, "c.packets.closeOnSilence(c.server.liveness.silenceTimeout, c.close)", ""),
	without("a stream ends when its server is silent", "internal/rpc TestStreamEndsWhenItsServerFreezes",
		dedicatedClient, "conn.closeOnSilence(c.liveness.silenceTimeout, conn.close)", ""),
	without("a connection ends when its client takes no reply", "internal/rpc TestStreamEndsWhenItsClientFreezes",
		dedicatedServer, "defer time.AfterFunc(c.server.liveness.silenceTimeout, c.close).Stop()", ""),
	without("a ping waits for the packet before it", "internal/rpc TestPingsDoNotCutIntoMessages",
		"internal/rpc/dedicated.go", "c.sending.Lock()\n\tdefer c.sending.Unlock()", ""),
	without("a finished read is no longer counted", "internal/rpc TestConnectionHoldsOnlyItsLatestRead",
		dedicatedServer, "c.metered.add(0, -int64(earlierCall))", "_ = earlierCall"),
	without("dedicated connections leave room for others", "internal/rpc TestCallsGoByGRPCPastTheLimitOfDedicatedConnections",
		"internal/rpc/server.go", "int64(connections)", "int64(connections+9)"),
	without("a frame that is being received is counted", "internal/rpc TestDedicatedConnectionsThatTieUpTooMuchAreClosed",
		dedicatedServer, "defer c.hold(size)()\n\treturn c.failOn(", "return c.failOn("),
	without("a read is repeated if its idle connection was closed", "internal/rpc TestReadIsRepeatedIfItsIdleConnectionWasClosed",
		dedicatedClient, "isStatus {\n\t\t\treturn err", "isStatus || true {\n\t\t\treturn err"),
	without("reads have few connections", "internal/rpc TestCallsEndAtBothEndsWhicheverGivesUp",
		dedicatedClient, "d.busy < unaryConns && ", ""),
	without("failing reads dial seldom", "internal/rpc TestFailingReadsDoNotEachCostAConnection",
		dedicatedClient, " && d.dials.Allow()", ""),
}
