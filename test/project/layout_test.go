package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

const module = "github.com/daybook-storage/daybook/"

func goList(t *testing.T, args ...string) []string {
	command := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	command.Dir = harness.Root()
	output, err := command.Output()
	require.NoError(t, err)
	return strings.Fields(string(output))
}

func TestClientsLinkNothingOfTheServers(t *testing.T) {
	linked := goList(t, "-deps", "./tier1", "./tier2")
	require.Contains(t, linked, module+"internal/rpc/failover")
	for _, server := range []string{
		module + "ledger", module + "storageledger", module + "coord", module + "metadata", module + "bookie",
		"github.com/cockroachdb/pebble", "github.com/go-zookeeper/zk",
	} {
		for _, name := range linked {
			assert.False(t, name == server || strings.HasPrefix(name, server+"/"), "a client links %s", name)
		}
	}
}

// A user cannot name an internal type, and so could not fill in such a field.
func TestNoPublicStructHasAFieldOfAnInternalType(t *testing.T) {
	files := goList(t, "-f", `{{if ne .Name "main"}}{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}{{end}}`, "./...")
	fields := 0
	for _, name := range files {
		relative := strings.TrimPrefix(name, harness.Root())
		if strings.Contains(relative, "/internal/") || strings.HasPrefix(relative, "/test/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		internal := internalImports(t, file)
		for _, field := range publicFields(file) {
			fields++
			for node := range ast.Preorder(field.Type) {
				if selector, ok := node.(*ast.SelectorExpr); ok {
					assert.NotContains(t, internal, selector.X.(*ast.Ident).Name, "%s: field %v", relative, field.Names)
				}
			}
		}
	}
	require.Greater(t, fields, 100)
}

func internalImports(t *testing.T, file *ast.File) (names []string) {
	for _, spec := range file.Imports {
		imported, err := strconv.Unquote(spec.Path.Value)
		require.NoError(t, err)
		if strings.Contains(imported, "/internal/") && spec.Name != nil {
			names = append(names, spec.Name.Name)
		} else if strings.Contains(imported, "/internal/") {
			names = append(names, path.Base(imported))
		}
	}
	return names
}

// publicFields returns the exported and the embedded fields of a file's exported structs.
func publicFields(file *ast.File) (fields []*ast.Field) {
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.TypeSpec)
		if !ok || !spec.Name.IsExported() {
			continue
		}
		if structure, ok := spec.Type.(*ast.StructType); ok {
			for _, field := range structure.Fields.List {
				if len(field.Names) == 0 || field.Names[0].IsExported() {
					fields = append(fields, field)
				}
			}
		}
	}
	return fields
}
