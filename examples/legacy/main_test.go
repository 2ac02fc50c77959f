package main

func Example() {
	main()
	// Output: price: 4.20
}
