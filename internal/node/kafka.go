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

// KafkaSettings holds the flags of the Kafka broker.
type KafkaSettings struct {
	// Listen is the broker's address. If it is empty, the process runs no broker.
	Listen string
	// Advertise is the address that Kafka's clients are given. The default is Listen.
	Advertise string
	// AutoCreate is the number of partitions of a topic that a client creates just by using it. Zero turns
	// such creation off.
	AutoCreate int32
}

const maxAutoCreate = 1000

// listenKafka validates the Kafka flags, and binds the broker's listener if they ask for one.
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

	p.kafkaListener, p.Kafka, err = p.bindAdvertised("--kafka", settings.Listen, "--kafka-advertise", settings.Advertise)
	if err != nil {
		return err
	}
	if config := p.guard.ServerTLS(); config != nil {
		p.kafkaListener = tls.NewListener(p.kafkaListener, config)
	}
	return nil
}

// serveKafka starts the broker as background work of the front node. The broker therefore starts only once a
// restore has finished, and is told to stop before the node closes the segments that hold its partitions.
func (p *Process) serveKafka() {
	n := p.front()
	config := kafka.Config{
		Metadata:   n.journal,
		Segments:   n.segments,
		ClusterID:  n.bookie.ClusterID(),
		Name:       n.bookie.ID(),
		Listener:   p.kafkaListener,
		Address:    p.Kafka,
		Peers:      n.brokerPeers,
		AutoCreate: p.settings.Kafka.AutoCreate,
		Written:    p.metrics.Produced,
		Read:       p.metrics.Fetched,
		Identify: func(caller kafka.Caller) (kafka.Rights, error) {
			return p.guard.Identify(caller.Address, caller.TLS, caller.Token)
		},
	}
	n.goAfterRestore(n.backgroundCtx, func() {
		if err := kafka.Serve(n.backgroundCtx, config); err != nil {
			slog.Error("cannot serve Kafka's clients", "error", err)
		}
	})
}

// streamsToReport returns the Kafka topics and consumer groups for a scrape of the metrics. It returns nil
// unless this server is the first of the brokers that are up, so that only one server exports these series.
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
