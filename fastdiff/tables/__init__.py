"""Users' tables, molecules and PyG graphs: read, encoded and split, and their predictions."""

from fastdiff.tables._answers import answer_columns
from fastdiff.tables._calibration import Calibration, Correction
from fastdiff.tables._domain import Domain
from fastdiff.tables._encoding import LINK, MOLECULE, Encoding
from fastdiff.tables._explanation import explain
from fastdiff.tables._folds import FoldSplitter
from fastdiff.tables._known_labels import FOLDS
from fastdiff.tables._label_inputs import has_labels, label_views, with_labels, without_labels
from fastdiff.tables._nearest import TrainingMolecules
from fastdiff.tables._new_tables import NewTables
from fastdiff.tables._output_layout import OutputLayout
from fastdiff.tables._pyg import as_data
from fastdiff.tables._reader import TableReader, without_structure
from fastdiff.tables._report import Report
from fastdiff.tables._targets import Target
from fastdiff.tables._top_links import top_links
from fastdiff.tables._version_0_1 import read_as_0_1
from fastdiff.tables._write import SUFFIXES, check_destination, csv_bytes, write_table
from fastdiff.tables.reading._edge_list import read_edge_list
