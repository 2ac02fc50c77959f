module github.com/steady/steady

go 1.26.0

require (
	github.com/gofrs/flock v0.13.2
	github.com/google/go-cmp v0.7.0
	github.com/hashicorp/go-cleanhttp v0.5.2
	github.com/klauspost/compress v1.20.5
	golang.org/x/net v0.64.0
	golang.org/x/sys v0.50.0
)

require golang.org/x/text v0.44.0 // indirect
