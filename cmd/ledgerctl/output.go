package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
)

// row is the cells of one line of a table.
type row []any

// show prints value with --json, and otherwise rows.
func (a *app) show(value any, rows ...row) error {
	if a.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = cli.Printable(fmt.Sprint(cell))
		}
		if _, err := fmt.Fprintln(table, strings.Join(texts, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// done ends a command that has only its success to report.
func (a *app) done(name string, epoch int64, err error) error {
	if err != nil {
		return err
	}
	return a.show(struct {
		Name  string `json:"name"`
		Epoch int64  `json:"epoch,omitempty"`
	}{name, epoch})
}

// lines writes users' data to standard output: escaped on a terminal, and as it is elsewhere.
type lines struct {
	*bufio.Writer
	escape bool
}

func newLines() lines { return lines{bufio.NewWriterSize(os.Stdout, 64<<10), isTerminal(os.Stdout)} }

// write leaves errors to Flush.
func (l lines) write(data []byte) {
	if l.escape {
		data = []byte(cli.Printable(string(data)))
	}
	_, _ = l.Write(data)
	_ = l.WriteByte('\n')
}

// text is a user's value. In JSON it is a string if it is UTF-8, and otherwise {"base64": "..."}.
type text []byte

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.Valid(t) {
		return json.Marshal(string(t))
	}
	return json.Marshal(map[string][]byte{"base64": t})
}

func texts(values map[string][]byte) map[string]text {
	converted := map[string]text{}
	for key, value := range values {
		converted[key] = value
	}
	return converted
}

func orUnknown(n int64) any {
	if n < 0 {
		return "unknown"
	}
	return n
}

func byteCount(n int64) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d bytes", n)
	}
	return fmt.Sprintf("%d bytes (%s)", n, humanize.IBytes(uint64(n)))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

type quorumJSON struct {
	Ensemble int `json:"ensemble"`
	Write    int `json:"write"`
	Ack      int `json:"ack"`
}

func (q quorumJSON) String() string { return fencing.Quorum(q).String() }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// newProgress draws on stderr if that is a terminal, unless the data passes
// through one too. A total of -1 is unknown.
func newProgress(verb string, total int64, data *os.File) *progressbar.ProgressBar {
	if !isTerminal(os.Stderr) || isTerminal(data) || total == 0 {
		return progressbar.DefaultBytesSilent(-1)
	}
	return progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(verb),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(true), progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond))
}
