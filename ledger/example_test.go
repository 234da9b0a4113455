package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/node/democluster"
	"github.com/daybook-storage/daybook/ledger"
)

// connect returns a client of three bookies that run in this process. A real program passes the result of
// zookeeper.Dial to NewClient instead.
func connect(ctx context.Context) (client *ledger.Client, stop func()) {
	cluster, err := democluster.Start(ctx, 3)
	check(err)
	client, err = ledger.NewClient(ctx, cluster.Metadata, ledger.Options{})
	check(err)
	return client, func() {
		client.Close()
		cluster.Stop()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Write a ledger, close it and read it back.
func Example() {
	ctx := context.Background()
	client, stop := connect(ctx)
	defer stop()

	writer, err := client.Create(ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 3, Write: 2, Ack: 2}})
	check(err)
	for _, payload := range []string{"one", "two", "three"} {
		_, err := writer.Append(ctx, []byte(payload))
		check(err)
	}
	check(writer.Close(ctx))

	reader, err := client.Open(ctx, writer.ID())
	check(err)
	var next int64
	for {
		entries, err := reader.Read(ctx, next, math.MaxInt64)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		for _, entry := range entries {
			fmt.Printf("entry %d at offset %d: %s\n", entry.ID, entry.Offset, entry.Payload)
		}
		next += int64(len(entries))
	}
	// Output:
	// entry 0 at offset 0: one
	// entry 1 at offset 3: two
	// entry 2 at offset 6: three
}

// Appends are pipelined, and their callbacks run in entry order. Close returns after the last callback.
func ExampleWriter_AppendAsync() {
	ctx := context.Background()
	client, stop := connect(ctx)
	defer stop()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	check(err)

	for _, payload := range []string{"one", "two", "three"} {
		check(writer.AppendAsync(ctx, nil, []byte(payload), func(id int64, err error) {
			fmt.Println("entry", id, "error", err)
		}))
	}
	check(writer.Close(ctx))
	// Output:
	// entry 0 error <nil>
	// entry 1 error <nil>
	// entry 2 error <nil>
}

// A follower gets entries as they are confirmed, and io.EOF once the ledger is closed.
func ExampleReader_Follow() {
	ctx := context.Background()
	client, stop := connect(ctx)
	defer stop()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	check(err)
	reader, err := client.Open(ctx, writer.ID())
	check(err)

	written := make(chan struct{})
	go func() {
		defer close(written)
		for _, payload := range []string{"one", "two"} {
			_, err := writer.Append(ctx, []byte(payload))
			check(err)
		}
		check(writer.Close(ctx))
	}()

	var next int64
	for {
		entries, err := reader.Follow(ctx, next)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		for _, entry := range entries {
			fmt.Printf("%d: %s\n", entry.ID, entry.Payload)
		}
		next += int64(len(entries))
	}
	<-written
	fmt.Println("the ledger is", reader.Info().State)
	// Output:
	// 0: one
	// 1: two
	// the ledger is closed
}

// A successor recovers the ledger of a writer that may still be running.
func ExampleClient_Recover() {
	ctx := context.Background()
	client, stop := connect(ctx)
	defer stop()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	check(err)
	_, err = writer.Append(ctx, []byte("confirmed"))
	check(err)

	reader, err := client.Recover(ctx, writer.ID())
	check(err)
	info := reader.Info()
	fmt.Println(info.State, "at entry", info.LastEntry)

	_, err = writer.Append(ctx, []byte("too late"))
	fmt.Println("the writer is fenced:", errors.Is(err, ledger.ErrFenced))
	// Output:
	// closed at entry 0
	// the writer is fenced: true
}

// Trim removes the start of a closed ledger, and Delete removes the rest.
func ExampleClient_Trim() {
	ctx := context.Background()
	client, stop := connect(ctx)
	defer stop()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	check(err)
	for _, payload := range []string{"one", "two", "three"} {
		check(writer.AppendAsync(ctx, nil, []byte(payload), nil))
	}
	check(writer.Close(ctx))

	check(client.Trim(ctx, writer.ID(), 2))
	reader, err := client.Open(ctx, writer.ID())
	check(err)
	_, err = reader.Read(ctx, 0, 2)
	fmt.Println("entry 0 is trimmed:", errors.Is(err, ledger.ErrTrimmed))
	entries, err := reader.Read(ctx, 2, 2)
	check(err)
	fmt.Printf("entry 2 is still %q\n", entries[0].Payload)

	check(client.Delete(ctx, writer.ID()))
	_, err = client.Info(ctx, writer.ID())
	fmt.Println("the ledger is gone:", errors.Is(err, ledger.ErrNotFound))
	// Output:
	// entry 0 is trimmed: true
	// entry 2 is still "three"
	// the ledger is gone: true
}
