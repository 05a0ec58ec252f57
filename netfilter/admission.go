package netfilter

// An Admission says who may connect at all. The zero value admits everyone.
type Admission struct {
	// Allow, unless empty, lists the only clients that are admitted. Deny
	// lists those that are not, even if Allow has them.
	Allow, Deny Clients
}

// Admits reports whether c may connect.
func (a Admission) Admits(c Client) bool {
	return !a.Deny.Contains(c) && (a.Allow.isEmpty() || a.Allow.Contains(c))
}

// NeedsHosts reports whether Admits looks at a client's Hosts.
func (a Admission) NeedsHosts() bool { return a.Allow.NeedsHosts() || a.Deny.NeedsHosts() }

// CheckWrappers returns an error if the lists are empty although the TCP
// wrappers' files, hosts.allow and hosts.deny, would turn some client of nbspd
// away. Nbsp obeys those files, so serving then would open a closed server.
func (a Admission) CheckWrappers(hostsAllow, hostsDeny string) error {
	if !a.Allow.isEmpty() || !a.Deny.isEmpty() {
		return nil
	}
	return checkWrappers(hostsAllow, hostsDeny)
}
