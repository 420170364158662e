mod decoders;
mod fixture;
mod mock_cluster;
mod planning;
