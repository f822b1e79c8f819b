//! A load generator and verifier that reaches a broker only over the network.
