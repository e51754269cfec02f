//! A checking PTX executor behind the CUDA driver's C interface.
