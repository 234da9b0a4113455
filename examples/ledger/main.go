// Command ledger writes a ledger, reads it from a second client, recovers it as a successor would, and then
// trims and deletes it. It brings its own cluster, unless --metadata names the ZooKeeper of one with three or
// more bookies.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"time"

	"github.com/daybook-storage/daybook/internal/node/democluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
)

func main() {
	url := flag.String("metadata", "", "`URL` of a cluster's metadata, such as zk://127.0.0.1:2181/daybook")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, *url, log.New(os.Stdout, "", 0))
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, out *log.Logger) error {
	if url == "" {
		// Your program needs none of this: it dials ZooKeeper, as below.
		cluster, err := democluster.Start(ctx, 3)
		if err != nil {
			return err
		}
		defer cluster.Stop()
		return writeAndTakeOver(ctx, cluster.Metadata, out)
	}

	store, err := zookeeper.Dial(ctx, url, zookeeper.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	return writeAndTakeOver(ctx, store, out)
}

func writeAndTakeOver(ctx context.Context, store metadata.Store, out *log.Logger) error {
	// The two clients stand for two processes.
	first, err := ledger.NewClient(ctx, store, ledger.Options{})
	if err != nil {
		return err
	}
	defer first.Close()
	second, err := ledger.NewClient(ctx, store, ledger.Options{})
	if err != nil {
		return err
	}
	defer second.Close()

	writer, err := first.Create(ctx, ledger.CreateOptions{})
	if err != nil {
		return err
	}
	id := writer.ID()
	for _, payload := range []string{"open account", "deposit 10", "withdraw 3"} {
		if _, err := writer.Append(ctx, []byte(payload)); err != nil {
			return err
		}
	}

	// Open and Follow leave the writer alone. Follow waits until the bookies know that entry 2 is confirmed.
	follower, err := second.Open(ctx, id)
	if err != nil {
		return err
	}
	entries, err := follower.Follow(ctx, 2)
	if err != nil {
		return err
	}
	out.Printf("A follower of the %s ledger sees entry %d: %s", follower.Info().State, entries[0].ID, entries[0].Payload)

	// Recover fences the writer, and closes the ledger.
	reader, err := second.Recover(ctx, id)
	if err != nil {
		return err
	}
	out.Println("Recovery closed the ledger at entry", reader.Info().LastEntry)
	_, err = writer.Append(ctx, []byte("too late"))
	out.Println("The writer is fenced:", errors.Is(err, ledger.ErrFenced))
	if err := printEntries(ctx, reader, out); err != nil {
		return err
	}

	if err := second.Trim(ctx, id, 1); err != nil {
		return err
	}
	info, err := second.Info(ctx, id)
	if err != nil {
		return err
	}
	out.Println("After a trim it starts at entry", info.FirstEntry)
	return second.Delete(ctx, id)
}

// printEntries reads a whole ledger. Each Read returns one batch.
func printEntries(ctx context.Context, reader *ledger.Reader, out *log.Logger) error {
	next := reader.Info().FirstEntry
	for next <= reader.LastConfirmed() {
		entries, err := reader.Read(ctx, next, reader.LastConfirmed())
		if err != nil {
			return err
		}
		for _, entry := range entries {
			out.Printf("%d: %s", entry.ID, entry.Payload)
		}
		next += int64(len(entries))
	}
	return nil
}
