// Package tree owns a file volume, addressed by handle.
package tree

// Tree is an open file volume.
type Tree struct{}
