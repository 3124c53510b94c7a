"""faiss's k-means, as `create_index(..., clusterer="faiss")`."""

import faiss

import aliquot


class Faiss(aliquot.cluster.Clusterer):
    def centroids(self, request):
        rows = request.backend.to_host(request.rows)
        kmeans = faiss.Kmeans(
            rows.shape[1],
            request.k,
            niter=request.max_iters or 25,
            seed=request.seed % 2**31,
            spherical=request.metric == "dot",
            min_points_per_centroid=1,
        )
        kmeans.train(rows)
        return kmeans.centroids


@aliquot.hookimpl
def aliquot_clusterers():
    return {"faiss": Faiss}
