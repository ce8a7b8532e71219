"""Models to compare against."""

from fastdiff.models.baselines._adc import ADC
from fastdiff.models.baselines._decoupled import AMP, APPNP, DAGNN
from fastdiff.models.baselines._difformer import DIFFormer
from fastdiff.models.baselines._euler import EulerDiffusion
from fastdiff.models.baselines._gat import GAT
from fastdiff.models.baselines._gcn import GCN
from fastdiff.models.baselines._gdc import GDC
from fastdiff.models.baselines._grand import GRAND, GRANDPlusPlus
from fastdiff.models.baselines._graphgps import GraphGPS
from fastdiff.models.baselines._graphtrans import GraphTrans
from fastdiff.models.baselines._linear_models import DGC, SGC
from fastdiff.models.baselines._mlp import MLP
