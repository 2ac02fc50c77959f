package main

func Example() {
	main()
	// Output:
	// api got Authorization "Bearer s3cret"
	// storage got Authorization ""
	// spans: 2
}
