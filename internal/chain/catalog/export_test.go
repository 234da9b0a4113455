package catalog

// WaitingCreations counts the calls of Create that wait for the lock on names.
func (c *Catalog[R]) WaitingCreations() int {
	c.creations.mu.Lock()
	defer c.creations.mu.Unlock()
	return len(c.creations.waiting)
}
