// Command lfs is the stand-in for Lustre's lfs, for tests that run the whole appliance.
package main

import (
	"os"

	"stowage.dev/stowage/test/fakelustre"
)

func main() { os.Exit(fakelustre.LFS("/", os.Args[1:], os.Stdout, os.Stderr)) }
