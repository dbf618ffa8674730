//go:build cgo

package main

import _ "stowage.dev/stowage/server/seccomp" // Lets the binary start under an old container runtime.
