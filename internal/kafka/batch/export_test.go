package batch

const MaxInflatedBytes = maxInflatedBytes
