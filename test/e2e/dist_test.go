//go:build dist

package e2e

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

const outsideProgram = `package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	wal := must(must(tier1.Dial(ctx, os.Args[1:], tier1.Options{})).Open(ctx, "wal", tier1.OpenOptions{}))
	segments := must(tier2.Dial(ctx, os.Args[1:], tier2.Options{}))
	segment := must(segments.Create(ctx, "segment", tier2.CreateOptions{Epoch: wal.Epoch()}))
	must(segments.Append(ctx, segment, []byte("bytes")))
	fmt.Println(must(wal.Append(ctx, []byte("record"))), must(segments.Info(ctx, "segment")).Length)
}
`

// storeAndRead uses the commands in bin from a directory outside the checkout, and leaves the server running.
func storeAndRead(t *testing.T, bin string) (address string) {
	dir, address := t.TempDir(), harness.Address(t)
	server := exec.CommandContext(t.Context(), filepath.Join(bin, "bookie"), "standalone", "--listen", address, "--http", "")
	server.Dir = dir
	harness.Start(t, server).AwaitOutput(t, harness.ReadyText)
	harness.WriteFile(t, filepath.Join(dir, "file"), string(harness.RandomBytes(1, 20<<20)))
	require.Regexp(t, `bookie version v\d+\.\d+\.\d+.*\nledgerctl version v\d+\.\d+\.\d+.*\nwrote `,
		shell(t, dir, `PATH=$BIN:$PATH; bookie --version; ledgerctl --version; ledgerctl segment put file file; ledgerctl segment cat file | cmp - file`,
			"BIN="+bin, "DAYBOOK_SERVER="+address))
	return address
}

func TestDistArchives(t *testing.T) {
	dir := t.TempDir()
	shell(t, filepath.Join(harness.Root(), "dist"), `shasum -a 256 -c SHA256SUMS; for archive in *.tar.gz; do tar -xzf $archive -C `+dir+`; done`)
	for _, system := range []string{"linux", "darwin"} {
		for _, arch := range []string{"amd64", "arm64"} {
			for _, command := range []string{"bookie", "ledgerctl"} {
				path := filepath.Join(dir, "daybook-"+system+"-"+arch, command)
				info, err := buildinfo.ReadFile(path)
				require.NoError(t, err)
				require.Regexp(t, fmt.Sprintf(`(?s)CGO_ENABLED=0.*GOARCH=%s.*GOOS=%s`, arch, system), info.String())
				if system == "linux" {
					binary, err := elf.Open(path)
					require.NoError(t, err)
					require.False(t, slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), "it is static")
					require.NoError(t, binary.Close())
				}
			}
		}
	}
	storeAndRead(t, filepath.Join(dir, "daybook-"+runtime.GOOS+"-"+runtime.GOARCH))
}

func TestDistInstallFromACloneAndImport(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	shell(t, dir, "git clone -q file://"+filepath.Clean(harness.Root())+" clone; cd clone; go install ./cmd/...", "GOBIN="+dir, "GOFLAGS=-trimpath")
	address := storeAndRead(t, dir)
	harness.WriteFile(t, filepath.Join(outside, "main.go"), outsideProgram)
	shell(t, outside, "go mod init example.com/outside; go mod edit -replace github.com/daybook-storage/daybook="+dir+"/clone; go mod tidy; go build -trimpath")
	require.Equal(t, "1 5\n", shell(t, outside, "./outside "+address))
}
