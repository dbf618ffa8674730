package smb

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// forbiddenPrintable lists the printable characters that SMB forbids in a name, in the order of their substitutes.
const forbiddenPrintable = `"*:<>?\|`

// nameMappings is the value of catia:mappings. macOS and Linux send each forbidden character as one in the private use
// area: a control character C as U+F000 + C, and the printable ones from U+F020 on. Storing the real characters gives
// a file one name for every protocol.
var nameMappings = func() string {
	const privateUse, firstPrintable = 0xf000, 0x20
	var pairs []string
	for control := 1; control < firstPrintable; control++ {
		pairs = append(pairs, fmt.Sprintf("0x%02x:0x%x", control, privateUse+control))
	}
	for i, char := range forbiddenPrintable {
		pairs = append(pairs, fmt.Sprintf("0x%02x:0x%x", char, privateUse+firstPrintable+i))
	}
	return strings.Join(pairs, ",")
}()

var modulesDirOption = regexp.MustCompile(`MODULESDIR: (.+)`)

// lacksModules reports whether the smbd with these build options has no VFS modules, which Debian packages apart.
// Every tree connect would then fail.
func lacksModules(buildOptions string) bool {
	match := modulesDirOption.FindStringSubmatch(buildOptions)
	if match == nil {
		return false
	}
	_, err := os.Stat(filepath.Join(match[1], "vfs", "streams_xattr.so"))
	return err != nil
}

// vfsModules returns a share's VFS modules, in the order that vfs_fruit(8) requires.
func (o settings) vfsModules() string {
	var modules []string
	if o.nativeNames {
		modules = append(modules, "catia")
	}
	if o.capabilities.Xattrs {
		modules = append(modules, "fruit", "streams_xattr")
	}
	if o.versions {
		modules = append(modules, "shadow_copy2")
	}
	return strings.Join(modules, " ")
}
