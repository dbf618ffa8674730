package web

// ChangePaths lists the patterns of all routes that change the appliance.
func ChangePaths() (paths []string) {
	for _, c := range new(Site).changes() {
		paths = append(paths, c.path)
	}
	return paths
}

// PagePaths lists the patterns of all routes that change nothing.
func PagePaths() (paths []string) {
	for _, p := range new(Site).pages() {
		paths = append(paths, p.path)
	}
	return paths
}
