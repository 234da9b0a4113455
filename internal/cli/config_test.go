package cli

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// load parses args and a config file with the given name and content. It returns the flags that end up set,
// each as name=value.
func load(t *testing.T, name, content string, args ...string) (string, error) {
	cmd := &cobra.Command{}
	flags := cmd.Flags()
	flags.String(ConfigFlag, "", "a `file`")
	flags.String("dir", "", "a `directory`")
	flags.String("id", "", "")
	flags.String("rack", "", "")
	flags.Int("count", 0, "")
	flags.Var(new(Size), "size", "")
	makeFlagsStrict(cmd)
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		return "", err
	}
	err := LoadConfig(flags)
	var set []string
	for _, name := range []string{"dir", "id", "rack", "count", "size"} {
		if flags.Changed(name) {
			set = append(set, name+"="+flags.Lookup(name).Value.String())
		}
	}
	return strings.Join(set, " "), err
}

func TestValuesAreUsedAsTyped(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"a.yaml", "id: 1.10\nrack: 010\ncount: 010\ndir:\n", "id=1.10 rack=010 count=10"},
		{"a.yml", "\ufeffID: 1e3\r\nrack: 2026-01-02 # a comment\r\ndir: ./~\r\n", "dir=./~ id=1e3 rack=2026-01-02"},
		{"a.yaml", "id: &same 0x1F\nrack: *same\n", "id=0x1F rack=0x1F"},
		{"a.json", "{\n\t\"id\": 1.10,\n\t\"rack\": true, \"dir\": \"a\\/b\",\n\t\"size\": 1024\n}", "dir=a/b id=1.10 rack=true size=1.0KiB"},
		{"a.toml", "\ufeffid = 1.10\nrack = 1_0\nsize = 1_024\ndir = \"a\\\\b\"", `dir=a\b id=1.10 rack=1_0 size=1.0KiB`},
		{"a.yaml", "# nothing\n", ""},
	} {
		got, err := load(t, c.name, c.content)
		require.NoError(t, err, c.content)
		require.Equal(t, c.want, got)
	}
}

func TestValuesThatCannotBeUsedAsTypedAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"a.yaml", "dir: ~/data", "dir.*only a shell expands ~"},
		{"a.yaml", "dir: ~", `"dir" is ~`},
		{"a.yaml", "dir: a\ndir: b", `"dir" already defined`},
		{"a.yaml", "dir: a\nDir: b", `"dir" is there twice`},
		{"a.yaml", "dir: a\n---\nid: b", "more than one document"},
		{"a.json", `{"dir": "a", "dir": "b"}`, `"dir" is there twice`},
		{"a.yaml", "dir: [a, b]", `"dir" takes one value`},
		{"a.toml", "[server]\ndir = 'a'", `"server" takes one value`},
		{"a.ini", "dir=a", "must end in"},
	} {
		_, err := load(t, c.name, c.content)
		require.Regexp(t, c.want, err, c.content)
	}
	_, err := load(t, "a.yaml", "", "--dir", "a", "--dir", "b")
	require.Regexp(t, `--dir.*was given "a" before`, err)
}

func TestRepeatedWarningsAreCountedAndNotLogged(t *testing.T) {
	var log bytes.Buffer
	handler, began := LimitRepeats(slog.NewTextHandler(&log, nil)), time.Now()
	say := func(level slog.Level, message string, after time.Duration) {
		require.NoError(t, handler.WithAttrs(nil).Handle(t.Context(), slog.NewRecord(began.Add(after), level, message, 0)))
	}
	for range 100 {
		say(slog.LevelError, "again", 0)
		say(slog.LevelInfo, "progress", 0)
	}
	say(slog.LevelWarn, "another", 0)
	say(slog.LevelError, "again", time.Minute)
	for text, want := range map[string]int{"again": repeatBurst + 1, "progress": 100, "another": 1, "repeats_not_logged=80": 1} {
		require.Equal(t, want, strings.Count(log.String(), text), text)
	}
}
