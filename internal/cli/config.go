package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/daybook-storage/daybook/internal/secret"
)

// ConfigFlag is the name of the flag that gives the config file's path. A command without this flag reads no
// config file.
const ConfigFlag = "config"

// LoadConfig sets each flag that was not on the command line from its DAYBOOK_ environment variable or, failing
// that, from the config file. Every value goes through the flag's own parser, so it means the same in all three
// places. The variable for --tls-ca is DAYBOOK_TLS_CA, and an empty variable counts as unset.
func LoadConfig(flags *pflag.FlagSet) error {
	var fromFile map[string]string
	if flag := flags.Lookup(ConfigFlag); flag != nil {
		if path := cmp.Or(flag.Value.String(), fromEnvironment(ConfigFlag)); path != "" {
			var err error
			fromFile, err = readConfig(path, flags)
			if err != nil {
				return fmt.Errorf("config file %s: %w", path, err)
			}
		}
	}

	var failures error
	flags.VisitAll(func(flag *pflag.Flag) {
		value, found := fromFile[flag.Name]
		if variable := fromEnvironment(flag.Name); variable != "" {
			value, found = variable, true
		}
		if flag.Changed || !found {
			return
		}
		if err := flags.Set(flag.Name, strings.TrimSpace(value)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s in the environment or config file: %w", flag.Name, err))
		}
	})
	return failures
}

func fromEnvironment(flag string) string {
	return os.Getenv("DAYBOOK_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

// readConfig reads a YAML, JSON or TOML config file, and returns its values by the names of their flags. Each
// value is the text that the user typed: decoding it as a number first would turn the id 1.10 into 1.1.
func readConfig(path string, flags *pflag.FlagSet) (map[string]string, error) {
	content, err := secret.ReadText(path)
	if err != nil {
		return nil, err
	}
	var typed map[string]string
	switch extension := strings.ToLower(filepath.Ext(path)); extension {
	case ".yaml", ".yml":
		typed, err = decodeYAML(content)
	case ".json":
		typed, err = decodeJSON(content)
	case ".toml":
		typed, err = decodeTOML(content, func(key string) bool {
			flag := flags.Lookup(strings.ToLower(key))
			return flag != nil && flag.Value.Type() == "string"
		})
	default:
		err = errors.New("its name must end in .yaml, .yml, .toml or .json")
	}

	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(typed)) {
		name := strings.ToLower(key)
		if flags.Lookup(name) == nil {
			return nil, fmt.Errorf("unknown key %q; keys are spelled like this command's flags", key)
		} else if _, repeated := values[name]; repeated {
			return nil, fmt.Errorf("the key %q is there twice", name)
		}
		values[name] = typed[key]
	}
	return values, err
}

func errNotOneValue(key string) error {
	return fmt.Errorf("%q takes one value; write a list as text with commas, and put no keys below others", key)
}

// decodeJSON returns the text of each value in a flat JSON object, and skips nulls. It reads token by token in
// order to refuse a repeated key, of which decoding into a map would silently keep the last.
func decodeJSON(content []byte) (map[string]string, error) {
	if err := json.Unmarshal(content, new(map[string]json.RawMessage)); err != nil {
		return nil, err
	}

	// Unmarshal has validated the content, so the errors of Token can be ignored.
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	_, _ = decoder.Token() // the opening brace
	values := map[string]string{}
	for decoder.More() {
		name, _ := decoder.Token()
		key := name.(string)
		value, _ := decoder.Token()
		if _, isNested := value.(json.Delim); isNested {
			return nil, errNotOneValue(key)
		} else if _, repeated := values[key]; repeated {
			return nil, fmt.Errorf("the key %q is there twice", key)
		} else if value != nil {
			values[key] = fmt.Sprint(value)
		}
	}
	return values, nil
}

// decodeYAML returns the text of each value in a flat YAML mapping, and skips keys without a value. It refuses
// a bare ~, which YAML reads as null but the user may mean as the home directory.
func decodeYAML(content []byte) (map[string]string, error) {
	var nodes map[string]yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&nodes); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var further map[string]any
	if err := decoder.Decode(&further); len(further) > 0 || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it has more than one document; remove the line with ---")
	}

	values := map[string]string{}
	for key, stored := range nodes {
		switch node := cmp.Or(stored.Alias, &stored); {
		case node.Kind != yaml.ScalarNode:
			return nil, errNotOneValue(key)
		case node.ShortTag() != "!!null":
			values[key] = node.Value
		case node.Value == "~":
			return nil, fmt.Errorf("%q is ~, which YAML takes for no value; write the full path, or leave the key out", key)
		}
	}
	return values, nil
}

// literal receives a TOML value of any type as the text that was typed.
type literal struct{ text string }

func (l *literal) UnmarshalText(text []byte) error {
	l.text = string(text)
	return nil
}

// decodeTOML returns the text of each value in a flat TOML table. isText reports whether a key's flag takes a
// string.
func decodeTOML(content []byte, isText func(key string) bool) (map[string]string, error) {
	var decoded map[string]any
	if err := toml.Unmarshal(content, &decoded); err != nil {
		return nil, err
	}
	for key, value := range decoded {
		switch value.(type) {
		case []any, map[string]any:
			return nil, errNotOneValue(key)
		}
	}

	var literals map[string]literal
	err := toml.Unmarshal(content, &literals)
	values := map[string]string{}
	for key, value := range literals {
		values[key] = value.text
		// TOML allows integers such as 1_000_000, which a flag's parser may not. So pass on the decoded
		// number, unless the flag takes a string.
		if number, isInteger := decoded[key].(int64); isInteger && !isText(key) {
			values[key] = fmt.Sprint(number)
		}
	}
	return values, err
}
