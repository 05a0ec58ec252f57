package source

import "example.com/nbspd/feed"

// A Link is how one attempt at a master tells whoever redials it what happened.
type Link interface {
	// Established says that the session works. The name is the master's own,
	// where its protocol gives one.
	Established(name string)
	// Count adds to what has been received.
	Count(products, bytes int)
	// Gap records products that will never come.
	Gap(feed.Gap)
	// Position records how far the master's spool has been read.
	Position(feed.Position)
}
