package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/kafka"
)

// KafkaSettings are the flags for Kafka's protocol, which is off without Listen.
type KafkaSettings struct {
	Listen, Advertise string
	AutoCreate        int32
}

const maxAutoCreate = 1000

func (p *Process) listenKafka() (err error) {
	settings := p.settings.Kafka
	switch {
	case settings.Listen == "" && settings.Advertise != "":
		return errors.New("--kafka-advertise needs --kafka")
	case settings.AutoCreate < 0 || settings.AutoCreate > maxAutoCreate:
		return fmt.Errorf("--kafka-auto-create is %d; give 0 to %d", settings.AutoCreate, maxAutoCreate)
	case settings.Listen == "":
		return nil
	}
	if p.kafkaListener, p.Kafka, err = p.advertised("--kafka", settings.Listen, "--kafka-advertise", settings.Advertise); err != nil {
		return err
	}
	if config := p.guard.ServerTLS(); config != nil {
		p.kafkaListener = tls.NewListener(p.kafkaListener, config)
	}
	return nil
}

// serveKafka runs among the front node's background work, so it waits for a restore and ends before the segments close.
func (p *Process) serveKafka() {
	n := p.front()
	config := kafka.Config{
		Metadata: n.journal, Segments: n.segments, ClusterID: n.bookie.ClusterID(), Name: n.bookie.ID(), Listener: p.kafkaListener, Address: p.Kafka,
		AutoCreate: p.settings.Kafka.AutoCreate, Written: p.metrics.Produced, Read: p.metrics.Fetched,
		Identify: func(caller kafka.Caller) (kafka.Rights, error) {
			return p.guard.Identify(caller.Address, caller.TLS, caller.Token)
		},
	}
	n.inBackground(n.background, func() {
		if err := kafka.Serve(n.background, config); err != nil {
			slog.Error("cannot serve Kafka's clients", "error", err)
		}
	})
}

// streamsToReport returns nil except on the first broker, so that a cluster has each series once.
func (p *Process) streamsToReport(ctx context.Context) *adminv1.DescribeStreamsResponse {
	if p.Kafka == "" || p.checkServing() != nil {
		return nil
	}
	if brokers, _ := kafka.Brokers(ctx, p.store); len(brokers) == 0 || brokers[0] != p.Kafka {
		return nil
	}
	streams, err := p.front().admin.DescribeStreams(ctx, &adminv1.DescribeStreamsRequest{})
	if err != nil {
		slog.Warn("topics are left out of the metrics", "error", err)
		return nil
	}
	return streams
}
